"""The releases, from this repository's history."""

import subprocess
from pathlib import Path

COMMITS = {"0.1": "f67a404", "0.2": "6a141a3"}
LAST = max(COMMITS)


def extract_release(target: Path, *paths: str, version: str = LAST) -> Path:
    """Write these paths of the release, or all of it, to a new folder."""
    target.mkdir()
    archive = subprocess.run(
        ["git", "archive", COMMITS[version], *paths], cwd=Path(__file__).parent.parent, capture_output=True, check=True
    )
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=target, check=True)
    return target
