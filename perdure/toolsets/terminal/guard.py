"""Judges a shell command from its parse tree. It catches mistakes. It is not a security boundary."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, takewhile
from pathlib import Path

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

from . import guard_rules as rules

_UNKNOWN = "\x00"
"""Stands for an expansion whose value cannot be known."""
_MAX_NESTING = 12


@dataclass
class Verdict:
    catastrophe: str = ""
    risks: list[str] = field(default_factory=list)
    only_reads: bool = True
    sleeps: bool = False


def as_script(command: str) -> str:
    """What the shell is given. It would take a BOM or the CR of a Windows line end as part of a word."""
    return command.removeprefix("\ufeff").replace("\r\n", "\n")


def judge(command: str, workspace: Path) -> Verdict:
    analysis = _Analysis(str(workspace))
    try:
        analysis.script(as_script(command))
    except RecursionError:
        return Verdict(analysis.verdict.catastrophe, [rules.UNREADABLE], only_reads=False)
    return analysis.verdict


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _walk(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.named_children)


def _flags(words: list[str]) -> set[str]:
    """`-rf --force` gives r, f and force."""
    options = [word for word in words[: words.index("--") if "--" in words else None] if word.startswith("-")]
    return {flag for word in options for flag in ([word[2:].partition("=")[0]] if word[:2] == "--" else word[1:])}


def _operands(words: list[str]) -> list[str]:
    return [word for word in words if word and not word.startswith("-")]


class _Analysis:
    def __init__(self, folder: str) -> None:
        self.verdict = Verdict()
        self._workspace = self._folder = folder
        self._variables = {"HOME": str(Path.home())}
        self._depth = 0
        self._whole = ""
        self._programs: list[str] = []

    def script(self, text: str) -> None:
        if self._depth >= _MAX_NESTING:
            self._risk(rules.UNREADABLE)
            return
        self._depth, self._whole = self._depth + 1, self._whole or text
        root = tree_sitter.Parser(_language()).parse(text.replace(_UNKNOWN, "$UNKNOWN").encode()).root_node
        if root.has_error:
            self._risk(rules.UNREADABLE)
        for node in _walk(root):
            self._node(node)
        self._depth -= 1

    def _node(self, node: Node) -> None:
        match node.type:
            case "command":
                self._command(self._words(node), node)
            case "variable_assignment":
                value = node.child_by_field_name("value")
                self._variables[_text(node.child_by_field_name("name"))] = self._word(value) if value else ""
            case "file_redirect" if re.match(r"\d*&?>(?!&[\d-])", _text(node)):
                for target in node.children_by_field_name("destination")[:1]:
                    self._writes(self._word(target))
            case "function_definition":
                name = re.escape(_text(node.child_by_field_name("name")))
                if re.search(rf"(?<![\w-]){name}\s*(\|\s*{name}(?![\w-])|&(?!&))", _text(node)):
                    self._catastrophe("is a fork bomb")

    def _words(self, command: Node) -> list[str]:
        parts = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
        # The grammar hangs words that follow a redirection on the redirection.
        if command.parent and command.parent.type == "redirected_statement":
            for redirect in command.parent.children_by_field_name("redirect"):
                parts += redirect.children_by_field_name("destination")[1:]
        return [self._word(part) for part in parts]

    def _word(self, node: Node) -> str:
        text = _text(node)
        match node.type:
            case "word" | "number":
                starts_word = not node.prev_sibling or not node.parent or node.parent.type != "concatenation"
                if starts_word and (tilde := re.match(r"~([\w.-]*)(?=/|$)", text)):
                    text = (f"/home/{tilde[1]}" if tilde[1] else str(Path.home())) + text[tilde.end() :]
                return re.sub(r"\\(.)", r"\1", text)
            case "raw_string":
                return text[1:-1]
            case "string_content":
                return re.sub(r'\\(["\\$`])', r"\1", text)
            case "ansi_c_string" if "\\" not in text:
                return text[2:-1]
            case "command_name" | "concatenation" | "string":
                return "".join(map(self._word, node.named_children))
            case "simple_expansion" | "expansion":
                name = re.fullmatch(r"\s*\$\{?(\w+)(:?\?[^}]*)?\}?", text)
                return (self._variables | {"PWD": self._folder}).get(name[1], _UNKNOWN) if name else _UNKNOWN
        return _UNKNOWN

    def _command(self, words: list[str], node: Node, in_bulk: bool = False) -> None:
        while words and (name := posixpath.basename(words[0])) in rules.WRAPPERS:
            if name in rules.PRIVILEGED:
                self._risk(rules.PRIVILEGE)
            if name == "command" and words[1:2] in (["-v"], ["-V"]):
                return
            in_bulk |= name in rules.WRAPPERS_IN_BULK
            self.verdict.only_reads &= name != "ssh"
            words = _unwrap(name, words[1:]) + (" ".join(self._documents(node)).split() if name == "xargs" else [])
            if name in rules.WRAPPERS_OF_TEXT and any(" " in word for word in words[:1]):
                self.script(" ".join(words))
                return
        if words:
            self._programs.append(name := posixpath.basename(words[0]))
            if _UNKNOWN in name or re.search(r"[*?{ ]", name):
                self._risk(rules.HIDDEN)
            self._runs_code(name, words[1:], node)
            self._destroys(name, words[1:], in_bulk)
            self._changes(name, words[1:])
            if name == "find":
                self._find(words[1:], node)

    def _runs_code(self, name: str, args: list[str], node: Node) -> None:
        is_shell = name in rules.SHELLS or name in ("su", "runuser", "source", ".")
        if not (is_shell or name == "eval" or rules.INTERPRETER.fullmatch(name)):
            return
        option = next((i for i, arg in enumerate(args) if re.fullmatch(r"-\w*c\w*|--command", arg)), None)
        code = args if name == "eval" else _operands(args[option + 1 :])[:1] if is_shell and option is not None else []
        reads_input = not _operands(args) or "-" in args or "-s" in args
        inner = {_text(each.child_by_field_name("name")) for each in _walk(node)}
        fed = node.parent is not None and any(up.type == "pipeline" for up in _ancestors(node))
        if inner & rules.DOWNLOADERS or (reads_input and fed and rules.DOWNLOADERS.intersection(self._programs)):
            self._risk(rules.RUNS_DOWNLOAD)
        if code:
            self.script(" ".join(code))
        elif not is_shell:
            if rules.CODE_DESTROYS.search(self._whole):
                self._risk(rules.DELETES)
        elif documents := self._documents(node):
            for document in documents:
                self.script(document)
        elif reads_input and fed:
            self._risk(rules.HIDDEN)

    def _documents(self, command: Node) -> list[str]:
        """What is given to a command as its input, in the script itself."""
        holder = command.parent if command.parent and command.parent.type == "redirected_statement" else command
        bodies = [_text(node) for node in _walk(holder) if node.type == "heredoc_body"]
        strings = [node.named_children[-1] for node in _walk(holder) if node.type == "herestring_redirect"]
        echo = holder.prev_named_sibling if holder.parent and holder.parent.type == "pipeline" else None
        echoed = self._words(echo) if echo and echo.type == "command" else []
        if echoed[:1] == ["echo"]:
            bodies.append(" ".join(echoed[1:]))
        return bodies + [self._word(node) for node in strings]

    def _destroys(self, name: str, args: list[str], in_bulk: bool) -> None:
        flags, operands = _flags(args), _operands(args)
        recursive = bool(flags & {"r", "R", "recursive"})
        if name in ("rm", "unlink") and (recursive or in_bulk or flags & {"f", "force"} or "*" in "".join(operands)):
            self._risk(rules.DELETES)
        if name == "rm" and recursive and any(map(self._is_vital, operands)):
            self._catastrophe("wipes the system or a home folder")
        if name in ("chmod", "chown") and "R" in flags and any(self._path(o).rstrip("*") == "/" for o in operands):
            self._catastrophe("breaks the permissions of the whole system")
        if (rules.DISK_WIPERS.fullmatch(name) and any(map(rules.DISK.match, operands))) or (
            name == "diskutil" and re.match("erase|zero", "".join(operands))
        ):
            self._catastrophe("wipes a disk")
        halts = set(args) & (rules.SHUTDOWNS if name == "systemctl" else {"0", "6"} if name == "init" else set())
        if halts or (name in rules.SHUTDOWNS and not flags & {"help", "c"}):
            self._catastrophe("shuts the machine down")
        if name == "kill" and args[1:] and args[-1] == "-1":
            self._catastrophe("kills every process")
        if name in rules.DATABASE_CLIENTS and rules.SQL_DESTROYS.search(self._whole):
            self._risk(rules.DESTRUCTIVE_SQL)

    def _changes(self, name: str, args: list[str]) -> None:
        while name == "git" and args and args[0].startswith("-"):
            args = args[2:] if args[0] in ("-C", "-c", "--git-dir", "--work-tree") else args[1:]
        operands = _operands(args)
        if (rule := rules.RISKY_ARGUMENTS.get(name)) and re.search(rule[1], " ".join([*args, ""])):
            self._risk(rule[0])
        if name in rules.PRIVILEGED:
            self._risk(rules.PRIVILEGE)
        if name in rules.ADMINISTRATION or (rules.DISK_WIPERS.fullmatch(name) and name != "shred"):
            self._risk(rules.MANAGES_MACHINE)
        targets = operands if name in rules.WRITE_TO_ALL else operands[-1:] if name in rules.WRITE_TO_LAST else []
        if name in ("sed", "perl") and _flags(args) & {"i", "in-place"}:
            targets = operands[1:] or ["."]
        elif name == "dd":
            targets = [arg[3:] for arg in args if arg.startswith("of=")]
        elif name in ("curl", "wget", "sort"):
            targets = [value for option, value in pairwise(args) if re.fullmatch(r"-\w*[oO]|--output", option)]
        for target in targets:
            self._writes(target, contents=name in ("dd", "cp", "tee"))
        if name == "cd":
            self._folder = self._path(operands[0]) if operands else str(Path.home())
        self.verdict.sleeps |= name == "sleep"
        reads = name in rules.READERS or (name == "git" and bool(rules.READING_GIT.intersection(args[:1])))
        self.verdict.only_reads &= reads

    def _find(self, args: list[str], node: Node) -> None:
        if self._depth >= _MAX_NESTING:
            self._risk(rules.UNREADABLE)
            return
        roots = _operands(list(takewhile(lambda arg: arg[:1] not in "-(!" or arg in ("-L", "-H", "-P"), args))) or ["."]
        deletes = "-delete" in args
        rest = iter(args)
        self._depth += 1
        for arg in rest:
            if arg in ("-exec", "-execdir", "-ok", "-okdir"):
                inner = list(takewhile(lambda word: word not in (";", "+"), rest))
                before = len(self._programs)
                self._command([posixpath.join(roots[0], "found") if w == "{}" else w for w in inner], node, True)
                deletes |= bool({"rm", "shred"}.intersection(self._programs[before:]))
        self._depth -= 1
        if deletes:
            self._risk(rules.DELETES)
            tests = takewhile(lambda arg: not arg.startswith(("-exec", "-ok")), args)
            if any(map(self._is_vital, roots)) and not any(map(rules.FIND_FILTERS.fullmatch, tests)):
                self._catastrophe("wipes the system or a home folder")

    def _writes(self, target: str, contents: bool = True) -> None:
        path = self._path(target)
        if rules.HARMLESS_DEVICE.match(path):
            return
        self.verdict.only_reads = False
        if contents and (rules.DISK.match(path) or path == "/proc/sysrq-trigger"):
            self._catastrophe("overwrites a disk or halts the kernel")
        # A workspace may lie among system files, as /usr/src/app does.
        is_ours = path.startswith(f"{self._workspace}/") and rules.SYSTEM.match(self._workspace)
        if rules.SYSTEM.match(path) and not is_ours:
            self._risk(rules.EDITS_SYSTEM)

    def _path(self, word: str) -> str:
        if word.startswith(_UNKNOWN):
            return word
        return re.sub("^//", "/", posixpath.normpath(posixpath.join(self._folder, word)))

    def _is_vital(self, word: str) -> bool:
        path = re.sub(r"/\.?\*+$", "", self._path(word)) or "/"
        return _UNKNOWN not in path and (path == str(Path.home()) or bool(rules.VITAL.fullmatch(path)))

    def _risk(self, reason: str) -> None:
        self.verdict.only_reads = False
        if reason not in self.verdict.risks:
            self.verdict.risks.append(reason)

    def _catastrophe(self, what: str) -> None:
        self.verdict.only_reads = False
        self.verdict.catastrophe = self.verdict.catastrophe or what


def _ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        yield (node := node.parent)


def _unwrap(wrapper: str, words: list[str]) -> list[str]:
    """The command that a wrapper such as `sudo -u root` runs."""
    while words and (words[0].startswith("-") or re.match(r"\w+=", words[0])):
        if wrapper == "env" and words[0] in ("-S", "--split-string"):
            return ["sh", "-c", " ".join([*words[1:2], *map(shlex.quote, words[2:])])]
        words = words[2:] if words[0] in rules.WRAPPERS[wrapper] else words[1:]
    return words[1:] if wrapper in rules.WRAPPERS_WITH_OPERAND else words
