"""The build is described in pyproject.toml. This only refuses a clone that would give a wheel with no workflows."""

from pathlib import Path

for name in ("workflows", "activities"):
    if not (Path(__file__).parent / "perdure" / name).is_dir():
        raise SystemExit(
            f"perdure/{name} must be a symbolic link to ../{name}, and this copy of the source has lost its links. "
            "Clone it again with: git clone -c core.symlinks=true"
        )

from setuptools import setup  # noqa: E402

setup()
