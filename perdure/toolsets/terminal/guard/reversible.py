"""Finds the deletes and git restores in a script that `undo` could take back.

It follows the script without running it. Whatever it cannot follow exactly ends the search, and then a person is asked.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from tree_sitter import Node

from perdure.tools.tool import Holds

from . import rules, syntax
from .arguments import flags
from .judging import judge
from .recovery import Recovery, is_rebuilt_name
from .syntax import text
from .targets import TargetPath, Targets
from .words import Unknowable, assigned_value, expand

_MAX_SHELLS = 32
_MAX_COMMANDS = 2000
_MAX_SOURCED_BYTES = 100_000
_WILDCARD = re.compile(r"[*?\[]")
_UNSAFE_TO_SOURCE = re.compile(rf"\b(cd|set +-\w*f|source|{'|'.join(sorted(rules.STEERS_THE_SHELL))})\b|(^|[;&\s])\. ")


def reversible_commands(script: str, setup: str, workspace: Path, holds: Holds) -> set[int]:
    """Where those simple commands start that touch only what the snapshot holds, or what builds make again."""
    trace = _Trace(Recovery(workspace, holds))
    with suppress(Unknowable, OSError, RuntimeError, ValueError):  # As for a loop of links.
        trace.follow(syntax.parse(script), syntax.parse(setup))
    return trace.passed - trace.failed


@dataclass(frozen=True)
class _Shell:
    """One state that the shell may be in."""

    folder: Path
    assigned: frozenset[tuple[str, str]] = frozenset()

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": str(Path.home()), "PWD": str(self.folder), **dict(self.assigned)}

    def with_variable(self, name: str, value: str | None) -> "_Shell":
        if rules.STEERING_VARIABLES.fullmatch(name):
            raise Unknowable
        others = {pair for pair in self.assigned if pair[0] != name}
        return replace(self, assigned=frozenset(others if value is None else {*others, (name, value)}))


_Shells = set[_Shell]
_Outcome = tuple[_Shells, _Shells]
"""The states after a success, and after a failure."""


class _Trace:
    def __init__(self, recovery: Recovery) -> None:
        self.passed: set[int] = set()
        self.failed: set[int] = set()
        """A command in a loop may pass in one round and fail in another."""
        self._recovery, self._workspace = recovery, recovery.workspace
        self._in_setup = True
        self._touched: set[Path] = set()
        self._scratch: set[Path] = set()
        """Files that are not there yet, and that the script's own redirections make."""
        self._files_changed = False
        """Whether something has run that may have made or changed any file."""
        self._commands = 0

    def follow(self, script: Node, setup: Node) -> None:
        for node in (*syntax.walk(setup), *syntax.walk(script)):
            in_background = node.type != "binary_expression" and any(child.type == "&" for child in node.children)
            if node.has_error or in_background or node.type == "process_substitution" or syntax.joined_backticks(node):
                raise Unknowable
        shells = self._sequence(setup.named_children, {_Shell(self._workspace)})
        self._in_setup = self._files_changed = False
        self._sequence(script.named_children, shells)

    def _sequence(self, nodes: Iterable[Node], shells: _Shells) -> _Shells:
        for node in nodes:
            shells = set().union(*self._statement(node, shells))
        return shells

    def _statement(self, node: Node, shells: _Shells) -> _Outcome:
        self._commands += 1
        if len(shells) > _MAX_SHELLS or self._commands > _MAX_COMMANDS:
            raise Unknowable
        match node.type:
            case "command":
                self._substitutions([node, *syntax.redirects(node)], shells)
                outcomes = [self._command(node, shell) for shell in shells]
                return {s for good, _ in outcomes for s in good}, {s for _, bad in outcomes for s in bad}
            case "list":
                return self._chain(node, shells)
            case "redirected_statement" if body := node.child_by_field_name("body"):
                self._substitutions(redirects := node.children_by_field_name("redirect"), shells)
                if body.type not in ("command", "list", "pipeline") and _written_files(redirects):
                    self._files_changed = True
                return self._statement(body, shells)
            case "negated_command":
                good, bad = self._statement(node.named_children[0], shells)
                return bad, good
            case "subshell":
                self._sequence(node.named_children, shells)
            case "compound_statement" | "do_group":
                shells = self._sequence(node.named_children, shells)
            case "if_statement" | "elif_clause" | "else_clause":
                for part in node.named_children:
                    shells = shells | self._sequence([part], shells)
            case "pipeline" | "for_statement":
                shells = self._as_a_whole(node, shells)
            case "variable_assignment" | "variable_assignments" | "declaration_command" | "unset_command":
                self._substitutions([node], shells)
                shells = {_assign(node, shell) for shell in shells}
            case "test_command" | "comment":
                self._substitutions([node], shells)
            case _:
                raise Unknowable
        return shells, shells

    def _chain(self, node: Node, shells: _Shells) -> _Outcome:
        good, bad = self._statement(node.named_children[0], shells)
        if any(child.type == "&&" for child in node.children):
            then_good, then_bad = self._statement(node.named_children[-1], good)
            return then_good, bad | then_bad
        then_good, then_bad = self._statement(node.named_children[-1], bad)
        return good | then_good, then_bad

    def _as_a_whole(self, node: Node, shells: _Shells) -> _Shells:
        """In a loop or a pipeline, what is written later may come before a delete."""
        try:
            if node.type == "for_statement":
                return {after for shell in shells for after in self._loop(node, shell)}
            for part in node.named_children:
                self._statement(part, shells)
        except Exception:
            self.failed |= {each.start_byte for each in syntax.walk(node)}
            raise
        return shells

    def _loop(self, node: Node, shell: _Shell) -> _Shells:
        name, shells = text(node.child_by_field_name("variable")), {shell}
        values = node.children_by_field_name("value")
        for value in self._expand(values, shell):
            shells = {each.with_variable(name, value) for each in shells}
            shells = self._sequence(node.children_by_field_name("body"), shells)
        if self._files_changed and any(_WILDCARD.search(text(value)) for value in values):
            raise Unknowable
        return shells

    def _substitutions(self, nodes: list[Node], shells: _Shells) -> None:
        """Follow what runs inside words. A command in a here-document's line is not where it seems to be."""
        pending = [child for node in nodes for child in node.named_children]
        while pending:
            node = pending.pop(0)
            if node.type == "command_substitution":
                self._sequence(node.named_children, shells)
            elif node.type == "command" or ("expansion" in node.type and "=" in text(node)):
                raise Unknowable
            else:
                pending += node.named_children

    def _command(self, node: Node, shell: _Shell) -> _Outcome:
        words = syntax.word_nodes(node)
        for assignment in (child for child in node.named_children if child.type == "variable_assignment"):
            _assign(assignment, shell)
        name = re.sub("^(/usr)?/bin/", "", " ".join(self._expand(words[:1], shell)))
        if name in rules.STEERS_THE_SHELL or _steers(name, " ".join(map(text, words[1:]))):
            raise Unknowable
        self._note_writes(syntax.redirects(node), shell)
        if name == "cd":
            return self._cd(self._expand(words[1:], shell), shell)
        if name == "exit":
            return set(), set()
        if name in ("source", "."):
            self._source(self._expand(words[1:2], shell), shell)
            shell = replace(shell, assigned=frozenset())
        elif name not in ("set", "mkdir", "rmdir", ":") and not self._deletes(name, node, shell):
            self._other(node)
        return {shell}, {shell}

    def _note_writes(self, redirects: list[Node], shell: _Shell) -> None:
        for file in _written_files(redirects):
            self._files_changed = True
            with suppress(Unknowable):
                paths = [(shell.folder / name).resolve() for name in self._expand([file], shell)]
                self._scratch |= {path for path in paths if not path.exists()}

    def _cd(self, args: list[str], shell: _Shell) -> _Outcome:
        if len(args) != 1 or args[0].startswith("-") or os.environ.get("CDPATH"):
            raise Unknowable
        folder = Path(os.path.normpath(shell.folder / args[0]))
        if ".." in Path(args[0]).parts and (shell.folder / args[0]).resolve() != folder.resolve():
            raise Unknowable
        may_be_gone = self._files_changed or not self._touched.isdisjoint(_on_the_way(folder))
        is_sure = folder.is_dir() and os.access(folder, os.X_OK) and not may_be_gone
        return {replace(shell, folder=folder)}, set() if is_sure else {shell}

    def _source(self, names: list[str], shell: _Shell) -> None:
        """A virtual environment's `activate` is known. Another file must plainly leave the shell where it is."""
        file = shell.folder.joinpath(*names)
        if file.name == "activate":
            return
        if not file.is_file() or file.stat().st_size > _MAX_SOURCED_BYTES:
            raise Unknowable
        content = file.read_text(errors="replace")
        if _UNSAFE_TO_SOURCE.search(content) or rules.MOVES_FILES.search(content):
            raise Unknowable
        self._files_changed = True

    def _other(self, node: Node) -> None:
        if not judge(text(node), self._workspace).only_reads:
            if rules.MOVES_FILES.search(" ".join(map(text, [node, *syntax.redirects(node)]))):
                raise Unknowable
            self._files_changed = True

    def _deletes(self, name: str, node: Node, shell: _Shell) -> bool:
        """Whether it is a delete or a restore whose targets are known. If so, it passes or fails here."""
        if name not in ("rm", "unlink", "find", "xargs", "git"):
            return False
        try:
            args = self._expand(syntax.word_nodes(node)[1:], shell)
            targets = self._targets(name, args, node, shell)
        except Unknowable:
            self._record(node, False)
            return False
        if self._files_changed:
            self._record(node, self._is_safe_after_changes(name, args, node, targets))
        else:
            self._record(node, all(map(self._recovery.covers, targets)))
        self._touched |= {target.path for target in targets}
        if name == "git":  # It may make a file untracked, or bring back what is not there to be seen.
            untracks = bool(flags(args) & {"cached", "S", "staged"})
            self._files_changed |= untracks or not all(target.path.is_file() for target in targets)
        return True

    def _targets(self, name: str, args: list[str], node: Node, shell: _Shell) -> list[TargetPath]:
        targets = Targets(shell.folder.resolve(), self._workspace)
        if name == "git":
            return targets.of_git(args, all(path.name != ".gitignore" for path in self._touched))
        if name == "xargs":
            return targets.of_find_into_xargs(self._find_before(node, shell), args)
        if name == "find" and {"-delete", "-exec"}.isdisjoint(args):
            raise Unknowable
        return targets.of_find(args) if name == "find" else targets.of_rm(args)

    def _find_before(self, xargs: Node, shell: _Shell) -> list[str]:
        """The arguments of the `find` that is piped straight into it."""
        find = xargs.prev_named_sibling if xargs.parent and xargs.parent.type == "pipeline" else None
        if not find or find.type != "command" or any(not syntax.output_file(r) for r in syntax.redirects(xargs)):
            raise Unknowable
        name, *args = self._expand(syntax.word_nodes(find), shell)
        if name != "find":
            raise Unknowable
        return args

    def _is_safe_after_changes(self, name: str, args: list[str], node: Node, targets: list[TargetPath]) -> bool:
        """Folders and wildcards may come to cover new files, so only builds' products and named files pass."""
        if name == "find":
            names = [value for option, value in pairwise(args) if option == "-name"]
            is_narrow = len(names) > args.count("-o") + args.count("-or") and {"!", "-not"}.isdisjoint(args)
            return is_narrow and all(map(is_rebuilt_name, names)) and all(map(self._recovery.covers, targets))
        is_named = not _WILDCARD.search(text(node))
        return name in ("rm", "unlink") and all(
            self._recovery.covers(target)
            and (self._recovery.is_rebuilt(target.path) or (is_named and self._is_known_file(target.path)))
            for target in targets
        )

    def _is_known_file(self, path: Path) -> bool:
        return path.is_file() or path in self._scratch

    def _record(self, node: Node, passes: bool) -> None:
        if not self._in_setup:
            (self.passed if passes else self.failed).add(node.start_byte)

    def _expand(self, words: list[Node], shell: _Shell) -> list[str]:
        # The grammar splits a word that goes on after a backslash at the end of a line.
        if any(after.start_point == (word.end_point.row + 1, 0) for word, after in pairwise(words)):
            raise Unknowable
        return [value for word in words for value in expand(text(word), shell.variables, shell.folder, self._workspace)]


def _assign(node: Node, shell: _Shell) -> _Shell:
    if node.type == "declaration_command" and not re.match(r"export +[^-]", text(node)):
        raise Unknowable
    for part in [node] if node.type == "variable_assignment" else node.named_children:
        if node.type == "declaration_command" and part.type == "variable_name":
            continue
        if not (match := re.fullmatch(r"(\w+)(=.*)?", text(part), re.DOTALL)):
            raise Unknowable
        value = None
        with suppress(Unknowable):
            # The words of one `export` are all expanded before any is assigned.
            is_plain = node.type != "declaration_command" or "$" not in match[0] or node.named_child_count == 1
            value = assigned_value(match[2][1:], shell.variables) if match[2] and is_plain else None
        shell = shell.with_variable(match[1], value)
    return shell


def _steers(name: str, args: str) -> bool:
    """Whether it is a builtin that changes what later words mean."""
    if name == "set":
        return not re.fullmatch(r"([-+][aeuxvE]*(o (pipefail|errexit|nounset|xtrace))? ?)*", args)
    return (name == "printf" and args.startswith("-v")) or (name == "time" and args.startswith(("cd", "{", "(")))


def _written_files(redirects: list[Node]) -> list[Node]:
    files = filter(None, map(syntax.output_file, redirects))
    return [file for file in files if not rules.HARMLESS_DEVICE.match(text(file))]


def _on_the_way(folder: Path) -> set[Path]:
    """Each folder and link that must still be there for `cd` to arrive."""
    steps = [folder, *folder.parents]
    return {step.parent.resolve() / step.name for step in steps} | {folder.resolve(), *folder.resolve().parents}
