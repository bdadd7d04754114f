"""Bubblewrap around shell commands: only the workspace is writable, and there is no network."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from perdure.errors import PerdureError, ToolError

_SOCKET_FOLDERS = (Path("/run"), Path("/var/run"))
"""A read-only mount does not stop a connection to a socket, such as Docker's."""


class Sandbox:
    def __init__(self, hidden_folders: list[Path], hidden_files: list[Path]) -> None:
        self._folders = {path.resolve() for path in (*hidden_folders, *_SOCKET_FOLDERS)} - {Path("/")}
        self._files = [path.resolve() for path in hidden_files]
        if not (program := shutil.which("bwrap")):
            raise PerdureError("sandbox = true needs bubblewrap, which is for Linux: apt install bubblewrap")
        self._program = program
        with tempfile.TemporaryDirectory() as folder:
            trial = subprocess.run(self.wrap(["true"], Path(folder).resolve()), capture_output=True, text=True)
        if trial.returncode:
            raise PerdureError(f"sandbox = true needs bubblewrap, and it does not work here: {trial.stderr.strip()}")

    def wrap(self, argv: list[str], workspace: Path) -> list[str]:
        if workspace in self._folders:
            raise ToolError(f"The sandbox hides {workspace}, so that cannot be the workspace.")
        hidden = [folder for folder in self._folders if folder.is_dir()]
        mounts: list[tuple[Path, list[object]]] = [(Path("/tmp"), ["--tmpfs"]), (workspace, ["--bind", workspace])]
        mounts += [(folder, ["--tmpfs"]) for folder in hidden]
        mounts += [(file, ["--ro-bind", "/dev/null"]) for file in self._files if file.exists()]
        options: list[object] = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        # Outer folders first, so that a workspace in the home folder shows, and a store in the workspace does not.
        for path, mount in sorted(mounts, key=lambda each: len(each[0].parts)):
            options += [*mount, path]
        for folder in hidden:
            options += ["--remount-ro", folder]
        options += ["--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--chdir", workspace]
        return [self._program, *map(str, options), "--", *argv]
