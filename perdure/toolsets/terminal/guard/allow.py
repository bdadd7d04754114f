"""`[guard] allow`: patterns for the simple commands that never need approval."""

import re
import shlex
from collections.abc import Sequence

from tree_sitter import Node

from perdure.errors import PerdureError

from . import rules, syntax

_END = "\x00"
"""Follows each word, so that a quoted space is not taken for a gap."""
_PART_OF_A_WORD = r"(?:(?!\.\.)[^\x00$`{])*"
"""Nothing that could lead out of the folder in `tmp/*`, or become other words."""
_STATEMENTS = ("declaration_command", "unset_command", "test_command", "variable_assignment", "function_definition")


class AllowList:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [_compile(pattern) for pattern in patterns]

    def matching(self, script: str) -> set[int]:
        """Where the simple commands that a pattern matches start."""
        nodes = syntax.walk(syntax.parse(script)) if self._patterns else ()
        return {node.start_byte for node in nodes if node.type == "command" and self._matches(node)}

    def covers(self, script: str) -> bool:
        """Whether the script does nothing but run such commands."""
        return bool(self.matching(script)) and all(map(self._permits, syntax.walk(syntax.parse(script))))

    def _permits(self, node: Node) -> bool:
        if target := syntax.output_file(node):
            return bool(rules.HARMLESS_DEVICE.match(name := syntax.text(target))) and ".." not in name
        if node.type == "variable_assignment" and node.parent and node.parent.type == "command":
            return True
        if node.type in _STATEMENTS or syntax.joined_backticks(node):
            return False
        return node.type != "command" or self._matches(node)

    def _matches(self, command: Node) -> bool:
        before = [child for child in command.named_children if child.type == "variable_assignment"]
        try:
            words = [" ".join(shlex.split(syntax.text(node))) for node in (*before, *syntax.word_nodes(command))]
        except ValueError:
            return False
        return any(pattern.fullmatch(_END.join([*words, ""])) for pattern in self._patterns)


def _compile(pattern: str) -> re.Pattern[str]:
    script = syntax.parse(pattern)
    try:
        words = shlex.split(pattern)
    except ValueError:
        words = []
    if not words or [node.type for node in script.named_children] != ["command"]:
        raise PerdureError(
            f"[guard] allow has {pattern!r}, which is not one simple command. Give each command a pattern of its "
            'own, with no pipe or redirection, as in allow = ["make clean", "git restore *"].'
        )
    return re.compile("".join(map(_word_pattern, words)))


def _word_pattern(word: str) -> str:
    if word == "*":
        return f"(?:[^{_END}]*{_END})*"
    return _PART_OF_A_WORD.join(map(re.escape, word.split("*"))) + _END
