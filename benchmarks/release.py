"""The last release, from this repository's history."""

import subprocess
from pathlib import Path

COMMIT = "f67a404"


def extract_release(target: Path, *paths: str) -> Path:
    """Write these paths of the release, or all of it, to a new folder."""
    target.mkdir()
    archive = subprocess.run(
        ["git", "archive", COMMIT, *paths], cwd=Path(__file__).parent.parent, capture_output=True, check=True
    )
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=target, check=True)
    return target
