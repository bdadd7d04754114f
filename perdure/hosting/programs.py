"""Programs that are fetched from conda-forge on first use.

py-rattler does that. It is 90 MB and is needed once, so pip puts it in a temporary folder unless it is installed.
"""

import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from perdure.errors import PerdureError
from perdure.home import cache, locked

TEMPORAL = ("temporal", "temporalio-cli")
RATTLER = "py-rattler==0.30.0"
_PIP_INSTALL = ("-m", "pip", "install", "--disable-pip-version-check", "--no-user", "--only-binary=:all:")
_INSTALLER = Path(__file__).with_name("conda_installer.py")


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
            except (PerdureError, OSError) as error:
                raise PerdureError(f"Could not fetch {name}: {error}\nPut it on PATH, or try again online.") from None
            (prefix / "complete").touch()
    return prefix / "bin" / name


def install(prefix: Path, *packages: str) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    with tempfile.TemporaryDirectory() as borrowed:
        if not find_spec("rattler"):
            _python(*_PIP_INSTALL, "--target", borrowed, RATTLER)
        _python(_INSTALLER, borrowed, prefix, *packages)


def _python(*arguments: str | Path) -> None:
    # -P keeps a `pip.py` in the current folder from being run.
    done = subprocess.run([sys.executable, "-P", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise PerdureError(done.stderr.strip().rpartition("\n")[2] or f"it ended with code {done.returncode}")
