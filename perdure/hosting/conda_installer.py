"""A script that installs from conda-forge: conda_installer.py RATTLER_FOLDER PREFIX PACKAGE [PACKAGE ...]"""

import asyncio
import os
import sys


async def install(rattler_folder: str, prefix: str, *packages: str) -> None:
    sys.path.append(rattler_folder)
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False, execute_link_scripts=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or repr(error))
    os._exit(0)  # Rattler's threads may still call into Python, and crash it if it is shutting down.
