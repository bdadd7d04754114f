"""Judges a shell command from its parse tree. It catches mistakes. It is not a security boundary."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from tree_sitter import Node

from . import arguments, rules, syntax
from .arguments import flags, operands
from .places import is_vital, joined, lies_in
from .syntax import ancestors, text, walk
from .words import FOUND, UNKNOWN, rough_value

_MAX_NESTING = 12
_WIPES = "wipes the system or a home folder"


@dataclass(frozen=True)
class Risk:
    reason: str
    command_byte: int | None
    """Where the simple command that it comes from starts, if it comes from one."""
    only_files: bool = False
    """Whether only files are at stake, which a snapshot may hold."""


@dataclass(frozen=True)
class Simple:
    """A program with its arguments, as far as they are known. A redirection counts as one, named `>` or `>>`."""

    name: str
    args: list[str]
    folder: str
    start_byte: int | None = None
    in_bulk: bool = False
    documents: list[str] = field(default_factory=list)


@dataclass
class Judgement:
    catastrophe: str = ""
    only_reads: bool = True
    sleeps: bool = False
    searches: bool = False
    """Whether silence means that nothing was found."""
    findings: list[Risk] = field(default_factory=list)
    """The risks and the plain deletes, command by command."""
    commands: list[Simple] = field(default_factory=list)
    """Those that run on this machine."""

    @property
    def risks(self) -> list[str]:
        return reasons_of(each for each in self.findings if each.reason != rules.DELETES_A_FILE)


def reasons_of(findings: Iterable[Risk]) -> list[str]:
    return list(dict.fromkeys(each.reason for each in findings))


def as_script(command: str) -> str:
    """What the shell is given. It would take a BOM or the CR of a Windows line end as part of a word."""
    return command.removeprefix("\ufeff").replace("\r\n", "\n")


def judge(command: str, workspace: Path, setup: str = "") -> Judgement:
    """`setup` runs first. It is the user's own, so only the folder and the variables that it leaves count."""
    analysis = _Analysis(str(workspace), as_script(command))
    try:
        if setup:
            analysis.script(as_script(setup))
            analysis.verdict = Judgement()
        analysis.script(as_script(command))
    except RecursionError:
        analysis.give_up()
    return analysis.verdict


@dataclass(frozen=True)
class _Context:
    """What a command inherits from those that run it."""

    depth: int = 0
    command_byte: int | None = None
    in_bulk: bool = False
    in_loop: bool = False
    spares_machine: bool = False
    """Whether it runs where it can cause no catastrophe, as in a container."""


class _Analysis:
    def __init__(self, workspace: str, whole: str) -> None:
        self.verdict = Judgement()
        self._workspace = self._folder = self._previous_folder = workspace
        self._last_entered = workspace
        """The folder if no subshell and no `cd -` had ever led back."""
        self._variables = {"HOME": str(Path.home())}
        self._whole = whole
        self._context = _Context()
        self._programs: list[str] = []

    def script(self, source: str) -> None:
        if self._context.depth >= _MAX_NESTING:
            self.give_up()
            return
        root = syntax.parse(source.replace(UNKNOWN, "$UNKNOWN") if self._context.depth else source)
        if root.has_error:
            self.give_up()
        subshells: list[tuple[int, str]] = []
        piped: set[Node] = set()
        loop_end_byte = 0
        with self._within(depth=self._context.depth + 1):
            for node in walk(root):
                while subshells and node.start_byte >= subshells[-1][0]:
                    self._folder = subshells.pop()[1]
                if node in piped or node.type in ("subshell", *syntax.SUBSTITUTIONS):
                    subshells.append((node.end_byte, self._folder))
                piped.update(node.named_children if node.type == "pipeline" else ())
                loop_end_byte = max(loop_end_byte, node.end_byte if node.type == "do_group" else 0)
                self._node(node, in_loop=node.start_byte < loop_end_byte)
        self._folder = subshells[0][1] if subshells else self._folder

    def give_up(self) -> None:
        with self._within(command_byte=None):
            self._risk(rules.UNREADABLE)

    @contextmanager
    def _within(self, **changes: Any) -> Iterator[None]:
        outer, self._context = self._context, replace(self._context, **changes)
        try:
            yield
        finally:
            self._context = outer

    def _node(self, node: Node, in_loop: bool) -> None:
        match node.type:
            case "command":
                start = node.start_byte if self._context.depth == 1 else self._context.command_byte
                with self._within(command_byte=start, in_loop=in_loop or self._context.in_loop):
                    self._command(self._words(node), node)
            case "variable_assignment":
                value = node.child_by_field_name("value")
                self._variables[text(node.child_by_field_name("name"))] = self._word(value) if value else ""
            case "for_statement":
                self._variables.pop(text(node.child_by_field_name("variable")), None)
            case "file_redirect" if target := syntax.output_file(node):
                self._note(">>" if re.match(r"\d*&?>>", text(node)) else ">", [self._word(target)], [])
                self._writes(self._word(target))
            case "command_substitution":
                for command in syntax.joined_backticks(node):
                    self.script(command)
            case "function_definition":
                name = re.escape(text(node.child_by_field_name("name")))
                if re.search(rf"(?<![\w-]){name}\s*(\|\s*{name}(?![\w-])|&(?!&))", text(node)):
                    self._catastrophe("is a fork bomb")

    def _words(self, command: Node) -> list[str]:
        return [self._word(part) for part in syntax.word_nodes(command)]

    def _word(self, node: Node) -> str:
        self._variables["PWD"] = self._folder
        return rough_value(node, self._variables)

    def _command(self, words: list[str], node: Node) -> None:
        if not words:
            return
        name, args = arguments.program(words[0]), words[1:]
        if name in rules.WRAPPERS:
            self._wrapper(name, args, node)
        elif inner := arguments.run_by(name, args):
            self._matches_rule(name, args[: len(args) - len(inner)] if name not in rules.TASK_RUNNERS else args)
            self.verdict.only_reads = False
            # In `yarn shutdown`, that is a script of the project's.
            spares = rules.RUNNERS[name].is_remote or inner[0] in rules.SHUTDOWNS
            with self._within(spares_machine=self._context.spares_machine or spares):
                self._run(inner, node, as_text=True)
        else:
            self._programs.append(name)
            self._note(name, args, self._documents(node))
            if UNKNOWN in posixpath.basename(words[0]) or re.search(r"[*?{ ]", name):
                self._risk(rules.HIDDEN)
            self._runs_code(name, args, node)
            self._deletes(name, args, node)
            self._destroys(name, args)
            self._changes(name, args)

    def _note(self, name: str, args: list[str], documents: list[str]) -> None:
        if not (context := self._context).spares_machine:
            self.verdict.commands.append(
                Simple(name, args, self._folder, context.command_byte, context.in_bulk, documents)
            )

    def _wrapper(self, name: str, args: list[str], node: Node) -> None:
        if name in rules.PRIVILEGED:
            self._risk(rules.PRIVILEGE)
        if name == "command" and args[:1] in (["-v"], ["-V"]):
            return
        self.verdict.only_reads &= name != "ssh"
        words = arguments.wrapped(name, args) + (" ".join(self._documents(node)).split() if name == "xargs" else [])
        with self._within(in_bulk=self._context.in_bulk or name in rules.WRAPPERS_IN_BULK):
            self._run(words, node, as_text=name in rules.WRAPPERS_OF_TEXT)

    def _run(self, words: list[str], node: Node, as_text: bool) -> None:
        if as_text and words and " " in words[0]:
            self._subshell(" ".join(words))
        else:
            self._command(words, node)

    def _subshell(self, source: str) -> None:
        folder = self._folder
        self.script(source)
        self._folder = folder

    def _runs_code(self, name: str, args: list[str], node: Node) -> None:
        is_shell = name in rules.SHELLS or name in ("su", "runuser", "source", ".")
        if not (is_shell or name == "eval" or rules.INTERPRETER.fullmatch(name)):
            return
        option = next((i for i, arg in enumerate(args) if re.fullmatch(r"-\w*c\w*|--command", arg)), None)
        code = operands(args[option + 1 :])[:1] if is_shell and option is not None else []
        reads_input = not operands(args) or "-" in args or "-s" in args
        inner = {text(each.child_by_field_name("name")) for each in walk(node)}
        fed = any(above.type == "pipeline" for above in ancestors(node))
        if inner & rules.DOWNLOADERS or (reads_input and fed and rules.DOWNLOADERS.intersection(self._programs)):
            self._risk(rules.RUNS_DOWNLOAD)
        if name == "eval":
            self.script(" ".join(args))
        elif not is_shell:
            self._interpreter(args)
        elif scripts := code or self._documents(node):
            for script in scripts:
                self.script(script) if name in ("source", ".") else self._subshell(script)
        elif reads_input and fed:
            self._risk(rules.HIDDEN)

    def _interpreter(self, args: list[str]) -> None:
        code = " ".join([self._quoted_text, *args])
        if rules.CODE_DESTROYS.search(code):
            self._risk(rules.DELETES)
        elif rules.CODE_DELETES.search(code):
            self._risk(rules.DELETES if rules.CODE_LISTS.search(code) else rules.DELETES_A_FILE, only_files=True)
        # As in `python -m alembic downgrade base`, or `php artisan db:wipe`.
        if launched := arguments.after_options(args, ("-W", "-X")):
            self._matches_rule(arguments.program(launched[0]), launched[1:])

    @cached_property
    def _quoted_text(self) -> str:
        """All that could be code for an interpreter, since it may get there by a pipe or a file."""
        quoted = ("string", "raw_string", "ansi_c_string", "heredoc_body")
        return " ".join(text(node) for node in walk(syntax.parse(self._whole)) if node.type in quoted)

    def _documents(self, command: Node) -> list[str]:
        """What is given to a command as its input, in the script itself."""
        given = [node for redirect in syntax.redirects(command) for node in walk(redirect)]
        bodies = [text(node) for node in given if node.type == "heredoc_body"]
        holder = command.parent if command.parent and command.parent.type == "redirected_statement" else command
        inside = walk(holder) if "<<<" in text(holder) else ()  # Nested commands would each walk all within them.
        strings = [node.named_children[-1] for node in inside if node.type == "herestring_redirect"]
        echo = holder.prev_named_sibling if holder.parent and holder.parent.type == "pipeline" else None
        echoed = self._words(echo) if echo and echo.type == "command" else []
        if echoed[:1] == ["echo"]:
            bodies.append(" ".join(echoed[1:]))
        return bodies + [self._word(node) for node in strings]

    def _deletes(self, name: str, args: list[str], node: Node) -> None:
        if name == "find":
            self._find(args, node)
        elif name in ("fd", "fdfind"):
            with self._within(in_bulk=True):
                self._command(arguments.run_by_fd(args), node)
        elif name in ("rm", "unlink"):
            targets, recursive = operands(args), bool(flags(args) & {"r", "R", "recursive"})
            listed = any(word.type == "command_substitution" for word in syntax.word_nodes(node))
            looped = self._context.in_loop and any(UNKNOWN in self._path(target) for target in targets)
            many = self._context.in_bulk or listed or looped or re.search(r"[*?]|\[.+\]", "".join(targets))
            # In the workspace a file is kept before it is deleted. A wrapper such as `ssh` may lead elsewhere.
            is_here = self._context.depth == 1 and self._words(node)[0] == "rm"
            is_kept = is_here and all(lies_in(self._workspace, self._folder, target) for target in targets)
            risky = recursive or many or (flags(args) & {"f", "force"} and not is_kept)
            self._risk(rules.DELETES if risky else rules.DELETES_A_FILE, only_files=True)
            for target in targets if recursive else ():
                self._wipes(target)

    def _find(self, args: list[str], node: Node) -> None:
        if self._context.depth >= _MAX_NESTING:
            self.give_up()
            return
        roots = operands(list(takewhile(lambda arg: arg[:1] not in "-(!" or arg in ("-L", "-H", "-P"), args))) or ["."]
        before, rest = len(self._programs), iter(args)
        with self._within(depth=self._context.depth + 1, in_bulk=True):
            for arg in rest:
                if arg in ("-exec", "-execdir", "-ok", "-okdir"):
                    inner = takewhile(lambda word: word not in (";", "+"), rest)
                    self._command([posixpath.join(roots[0], FOUND) if w == "{}" else w for w in inner], node)
        if "-delete" in args or {"rm", "shred"}.intersection(self._programs[before:]):
            self._risk(rules.DELETES, only_files=True)
            tests = takewhile(lambda arg: not arg.startswith(("-exec", "-ok")), args)
            for root in () if any(map(rules.FIND_FILTERS.fullmatch, tests)) else roots:
                self._wipes(root)

    def _wipes(self, target: str) -> None:
        """All that lies under the target is deleted."""
        is_lost = is_vital(self._path(target))
        if is_lost and FOUND not in target:
            self._catastrophe(_WIPES)
        elif (is_lost or is_vital(joined(self._last_entered, target))) and not self._context.spares_machine:
            self._risk(rules.MAY_WIPE)

    def _destroys(self, name: str, args: list[str]) -> None:
        options, named = flags(args), operands(args)
        if name in ("chmod", "chown") and "R" in options and any(self._path(o).rstrip("*") == "/" for o in named):
            self._catastrophe("breaks the permissions of the whole system")
        if (rules.DISK_WIPERS.fullmatch(name) and any(map(rules.DISK.match, named))) or (
            name == "diskutil" and re.match("erase|zero", "".join(named))
        ):
            self._catastrophe("wipes a disk")
        halts = set(args) & (rules.SHUTDOWNS if name == "systemctl" else {"0", "6"} if name == "init" else set())
        if halts or (name in rules.SHUTDOWNS and not options & {"help", "c"}):
            self._catastrophe("shuts the machine down")
        if name == "kill" and args[1:] and args[-1] == "-1":
            self._catastrophe("kills every process")
        if name in rules.DATABASE_CLIENTS and rules.SQL_DESTROYS.search(self._whole):
            self._risk(rules.DESTRUCTIVE_SQL)

    def _changes(self, name: str, args: list[str]) -> None:
        if name == "git":
            self._git(args)
            return
        self._matches_rule(name, args)
        if name in rules.PRIVILEGED:
            self._risk(rules.PRIVILEGE)
        if name in rules.ADMINISTRATION or (rules.DISK_WIPERS.fullmatch(name) and name != "shred"):
            self._risk(rules.MANAGES_MACHINE)
        for target in arguments.written_files(name, args):
            self._writes(target, contents=name in ("dd", "cp", "tee"))
        if name == "popd" or (name == "cd" and args == ["-"]):
            self._folder, self._previous_folder = self._previous_folder, self._folder
        elif name in ("cd", "pushd"):
            target = [*operands(args), str(Path.home())][0]
            self._folder, self._previous_folder = self._path(target), self._folder
            self._last_entered = joined(self._last_entered, target)
        self.verdict.sleeps |= name == "sleep"
        self.verdict.searches |= name in rules.SEARCHERS
        self.verdict.only_reads &= name in rules.READERS

    def _git(self, args: list[str]) -> None:
        command = arguments.git_command(args)
        self.verdict.only_reads &= bool(rules.READING_GIT.intersection(command[:1]))
        self.verdict.searches |= command[:1] == ["grep"]
        self._matches_rule("git", command, only_files=arguments.git_changes_only_files(command))
        if command[:1] == ["checkout"] and not flags(command) & {"b", "B", "t", "orphan", "track", "detach"}:
            folder = joined(self._folder, args[args.index("-C") + 1]) if "-C" in args[: -len(command)] else self._folder
            named = operands(command[1:])
            is_path = any(rules.FILE_NAME.search(word) or os.path.lexists(joined(folder, word)) for word in named)
            picks = flags(command) & {"p", "patch", "ours", "theirs", "pathspec-from-file"}
            if is_path or picks or named[1:] or self._context.in_bulk:
                self._risk(rules.DESTRUCTIVE_GIT, only_files=True)

    def _matches_rule(self, name: str, args: list[str], only_files: bool = False) -> None:
        if (rule := rules.RISKY_ARGUMENTS.get(name)) and re.search(rule[1], " ".join([*args, ""])):
            self._risk(rule[0], only_files)

    def _writes(self, target: str, contents: bool = True) -> None:
        path = self._path(target)
        if rules.HARMLESS_DEVICE.match(path):
            return
        self.verdict.only_reads = False
        if contents and (rules.DISK.match(path) or path == "/proc/sysrq-trigger"):
            self._catastrophe("overwrites a disk or halts the kernel")
        # A workspace may lie among system files, as /usr/src/app does.
        is_ours = f"{path}/".startswith(f"{self._workspace}/") and rules.SYSTEM.match(self._workspace)
        if rules.SYSTEM.match(path) and not is_ours:
            self._risk(rules.EDITS_SYSTEM)

    def _path(self, word: str) -> str:
        return joined(self._folder, word)

    def _risk(self, reason: str, only_files: bool = False) -> None:
        self.verdict.only_reads = False
        self.verdict.findings.append(Risk(reason, self._context.command_byte, only_files))

    def _catastrophe(self, what: str) -> None:
        self.verdict.only_reads = False
        if self._context.spares_machine:
            self._risk(rules.DELETES if what == _WIPES else rules.MANAGES_MACHINE)
        else:
            self.verdict.catastrophe = self.verdict.catastrophe or what
