"""A shell command's parse tree, and what bash itself says of its syntax."""

import re
import subprocess
from collections.abc import Iterator
from functools import cache

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

SUBSTITUTIONS = ("command_substitution", "process_substitution")
_BASH_SECONDS = 5


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


def parse(script: str) -> Node:
    # The grammar takes a line that starts with an escape, as `\rm` does, for more of the line above.
    source = re.sub(r"(?<=[^\\]\n)\\(?=\w)", " ", script)
    return tree_sitter.Parser(_language()).parse(source.encode()).root_node


def bash_error(bash: str, script: str, extglob: bool) -> str:
    """Why bash cannot parse the script, if it cannot. With `-n` it reads commands and runs none."""
    argv = [bash, "-n", *(["-O", "extglob"] if extglob else [])]
    try:
        done = subprocess.run(argv, input=script.encode(), capture_output=True, env={}, timeout=_BASH_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    said = done.stderr.decode(errors="replace").partition("\n")[0]
    return said.removeprefix(f"{bash}: ") if done.returncode > 0 else ""


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def walk(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.named_children)


def ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)


def redirects(command: Node) -> list[Node]:
    """A command's redirections. The grammar hangs those of a chain's last command on the whole chain."""
    found = command.children_by_field_name("redirect")
    for above in ancestors(command):
        if above.type == "redirected_statement":
            found += above.children_by_field_name("redirect")
        if above.type not in ("list", "pipeline", "negated_command") or above.end_byte != command.end_byte:
            break
    return found + [inner for outer in found for inner in outer.children_by_field_name("redirect")]


def word_nodes(command: Node) -> list[Node]:
    """A command's name and arguments. The grammar hangs words that follow a redirection on the redirection."""
    words = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    for redirect in redirects(command):
        words += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
    return words


def output_file(redirect: Node) -> Node | None:
    """The file that a redirection writes to, if it writes to one."""
    if redirect.type == "file_redirect" and re.match(r"\d*&?>(?!&[\d-])", text(redirect)):
        return redirect.child_by_field_name("destination")
    return None


def joined_backticks(node: Node) -> list[str]:
    """The commands of backticks that stand side by side, which the grammar takes for one substitution."""
    if node.type != "command_substitution" or not (source := text(node).lstrip()).startswith("`"):
        return []
    commands = re.split(r"(?<!\\)`", source)[1::2]
    return commands if len(commands) > 1 else []
