"""Programs that are fetched from conda-forge on first use."""

import asyncio
import shutil
import sys
from pathlib import Path

from perdure.errors import PerdureError
from perdure.home import cache, locked

TEMPORAL = ("temporal", "temporalio-cli")


def program(name: str, *packages: str, from_path: bool = True) -> Path:
    """The program on PATH, or else the one in the cache, which is filled with `packages` once. This blocks."""
    if from_path and (found := shutil.which(name)):
        return Path(found)
    prefix = cache() / "programs" / name
    with locked(cache() / f"{name}.lock"):
        if not (prefix / "complete").exists():
            print(f"Fetching {name} from conda-forge into {prefix}, once.", file=sys.stderr)
            try:
                install(prefix, *packages)
            except Exception as error:
                raise PerdureError(f"Could not fetch {name}: {error}\nPut it on PATH, or try again online.") from None
            (prefix / "complete").touch()
    return prefix / "bin" / name


def install(prefix: Path, *packages: str) -> None:
    import rattler

    async def solve_and_install() -> None:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False, execute_link_scripts=False)

    shutil.rmtree(prefix, ignore_errors=True)
    asyncio.run(solve_and_install())
