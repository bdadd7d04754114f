"""The releases, from this repository's history."""

import subprocess
import sys
from pathlib import Path

COMMITS = {"0.1": "f67a404", "0.2": "6a141a3"}
LAST = max(COMMITS)
_ROOT = Path(__file__).parent.parent


def extract_release(target: Path, *paths: str, version: str = LAST) -> Path:
    """Write these paths of the release, or all of it, to a new folder."""
    target.mkdir()
    archive = subprocess.run(["git", "archive", COMMITS[version], *paths], cwd=_ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=target, check=True)
    return target


def install_release(folder: Path, version: str = LAST) -> Path:
    """Install it in this folder with its own dependencies, and give the path for PYTHONPATH."""
    source = extract_release(folder / ".release", version=version)
    install = ["uv", "pip", "install", "-q", "--python", sys.executable, "-c", str(_ROOT / "constraints.txt")]
    subprocess.run([*install, "--compile-bytecode", "--target", site := source / "site", source], check=True)
    return site
