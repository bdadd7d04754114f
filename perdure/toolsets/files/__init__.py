"""The `files` set. No path leads out of the workspace, by `..` or by a link."""

from perdure.tools.targets import no_targets

from .reading import read_file
from .searching import search_files
from .writing import edit_file, proposed_change, write_file

__all__ = ["FILE_TOOLS", "edit_file", "proposed_change", "read_file", "search_files", "write_file"]

FILE_TOOLS = (read_file, write_file, edit_file, search_files)
for _tool in FILE_TOOLS:
    _tool.targets, _tool.untrusted = no_targets, True
