"""Which files `rm`, `find` and git would delete or overwrite. Each function raises `Unknowable` if it cannot tell.

`find` and git are asked themselves, with arguments that only list.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from .arguments import flags
from .words import Unknowable

_LISTING_SECONDS = 10
_FIND_WORDS = frozenset("( ) ! -not -a -and -o -or -empty -prune -depth -xdev -mount -true -false".split())
_FIND_TESTS = re.compile(r"-(i?(name|path|wholename|regex)|regextype|type|(min|max)depth|size|m(time|min)|newer|perm)")
_GIT_OPTIONS = {
    "restore": re.compile(r"-[qWS]+|--(quiet|worktree|staged|ours|theirs)"),
    "checkout": re.compile(r"-q|--(quiet|ours|theirs)"),
    "rm": re.compile(r"-[rfq]+|--(force|quiet|cached|ignore-unmatch)"),
    "clean": re.compile(r"-[dfqxX]+|--(force|quiet)"),
}


@dataclass(frozen=True)
class TargetPath:
    path: Path
    """With no link among its folders."""
    with_contents: bool


@dataclass(frozen=True)
class Targets:
    """Names the targets of commands that run in one folder. Both paths are resolved."""

    folder: Path
    workspace: Path

    def of_rm(self, args: list[str]) -> list[TargetPath]:
        split = args.index("--") if "--" in args else len(args)
        names = [word for word in args[:split] if word == "-" or not word.startswith("-")] + args[split + 1 :]
        recursive = any(flag == "R" or (flag and "recursive".startswith(flag)) for flag in flags(args))
        return [self._target(name, recursive) for name in names if name]

    def of_find(self, args: list[str]) -> list[TargetPath]:
        roots, rest = _find_roots(args)
        expression, recursive = [], False
        words = iter(rest)
        for word in words:
            if word == "-exec":
                recursive |= _is_recursive_rm(list(takewhile(lambda each: each not in (";", "+"), words)))
            if word in ("-exec", "-delete"):
                expression += ["-print0"]
            else:
                expression += ["-true"] if word in ("-print", "-print0") else _find_test(word, words)
        # `-delete` turns on `-depth`, under which `-prune` spares nothing.
        found = self._find(roots, ["-depth"] * ("-delete" in rest) + expression)
        return [self._target(name, recursive) for name in found]

    def of_find_into_xargs(self, find_args: list[str], xargs_args: list[str]) -> list[TargetPath]:
        options = list(takewhile(lambda word: word in ("-0", "-r", "-0r", "-r0", "--no-run-if-empty"), xargs_args))
        recursive = _is_recursive_rm([*xargs_args[len(options) :], "{}"])
        roots, rest = _find_roots(find_args)
        words, expression = iter(rest), []
        for word in words:
            expression += ["-print0"] if word in ("-print", "-print0") else _find_test(word, words)
        if "-print0" not in expression:
            expression = ["(", *(expression or ["-true"]), ")", "-print0"]
        found, by_nul = self._find(roots, expression), "0" in flags(options)
        if by_nul != ("-print0" in rest) or (not by_nul and any(re.search(r"[\s'\"\\]", name) for name in found)):
            raise Unknowable
        return [self._target(name, recursive) for name in found]

    def of_git(self, args: list[str], ignore_rules_stand: bool) -> list[TargetPath]:
        if args[:1] == ["-C"] and args[1:]:
            return Targets((self.folder / args[1]).resolve(), self.workspace).of_git(args[2:], ignore_rules_stand)
        if not args or args[0] not in _GIT_OPTIONS or not self.folder.is_relative_to(self.workspace):
            raise Unknowable
        options, source, paths = self._git_arguments(args[0], args[1:])
        if args[0] != "clean":
            listing = [f"--with-tree={source}"] if source else []
        elif "x" in options or not ignore_rules_stand:
            listing = ["--others"]
        else:
            listing = ["--others", "--exclude-standard", *(["--ignored"] if "X" in options else [])]
        names = self._git("ls-files", "-z", *listing, "--", *paths).split("\0")[:-1]
        if args[0] == "clean":  # It removes an untracked folder whole, with any `.git`, which no listing shows.
            names += self._git("ls-files", "-z", "--directory", *listing, "--", *paths).split("\0")[:-1]
        return [TargetPath(self._in_the_way(name), with_contents=True) for name in names]

    def _git_arguments(self, verb: str, args: list[str]) -> tuple[set[str], str, list[str]]:
        """The options, the commit that files come from, and the paths."""
        split = args.index("--") if "--" in args else len(args)
        options, named, source, words = [], [], "", iter(args[:split])
        for word in words:
            if verb == "restore" and (word in ("-s", "--source") or word.startswith("--source=")):
                source = word.partition("=")[2] or next(words, "")
            elif _GIT_OPTIONS[verb].fullmatch(word):
                options.append(word)
            elif word.startswith("-"):
                raise Unknowable
            else:
                named.append(word)
        if verb == "checkout" and named and ("--" in args or self._is_commit(named[0])):
            source = named.pop(0)
        paths = named + args[split + 1 :]
        if not paths and verb != "clean":
            raise Unknowable
        return flags(options), source or ("HEAD" if flags(options) & {"S", "staged"} else ""), paths

    def _is_commit(self, name: str) -> bool:
        return bool(self._git("rev-parse", "--revs-only", name, unless_it_fails=True).strip())

    def _in_the_way(self, name: str) -> Path:
        """To restore `a/b`, git replaces a file or link that is called `a`."""
        path = self.folder
        for part in Path(name).parts:
            path = path.parent if part == ".." else path / part
            if path.is_symlink() or path.is_file():
                break
        return path

    def _target(self, name: str, with_contents: bool) -> TargetPath:
        """A link is itself the target, unless a slash follows it."""
        parent, _, last = name.rpartition("/")
        if last in ("", ".", ".."):
            return TargetPath((self.folder / name).resolve(), with_contents)
        return TargetPath((self.folder / (parent or "/" * name.startswith("/"))).resolve() / last, with_contents)

    def _find(self, roots: list[str], expression: list[str]) -> list[str]:
        if not all((self.folder / root).resolve().is_relative_to(self.workspace) for root in roots):
            raise Unknowable
        present = [root for root in roots if os.path.lexists(self.folder / root)]
        return self._list(["find", *present, *expression]).split("\0")[:-1] if present else []

    def _git(self, *args: str, unless_it_fails: bool = False) -> str:
        # This runs outside the sandbox, so the repository's settings must start no program: no monitor, and no
        # fetch of missing objects. Listings that compare content would run its filters, and are not used.
        return self._list(["git", "-c", "core.fsmonitor=", *args], check=not unless_it_fails)

    def _list(self, argv: list[str], check: bool = True) -> str:
        programs = [each for each in os.get_exec_path() if not (self.folder / each).is_relative_to(self.workspace)]
        kept = {key: value for key, value in os.environ.items() if re.match("HOME$|XDG_|GIT_|LANG$|LC_", key)}
        environment = kept | {"PATH": os.pathsep.join(programs) or os.defpath, "GIT_ALLOW_PROTOCOL": ""}
        try:
            done = subprocess.run(
                argv,
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LISTING_SECONDS,
                check=check,
            )
        except (OSError, subprocess.SubprocessError):
            raise Unknowable from None
        return os.fsdecode(done.stdout)


def _find_roots(args: list[str]) -> tuple[list[str], list[str]]:
    roots = list(takewhile(lambda word: word[:1] not in "-(!", args))
    return roots or ["."], args[len(roots) :]


def _find_test(word: str, following: Iterator[str]) -> list[str]:
    """A part of an expression that only selects files."""
    if word in _FIND_WORDS:
        return [word]
    if _FIND_TESTS.fullmatch(word) and (value := next(following, None)) is not None:
        return [word, value]
    raise Unknowable


def _is_recursive_rm(words: list[str]) -> bool:
    """For a command that must be `rm` or `rmdir`, of nothing but what was found."""
    if not re.fullmatch(r"(/usr)?(/bin/)?rm(dir)?( -[rRfvd]+)*( --)? \{\}", " ".join(words)):
        raise Unknowable
    return bool(flags(words) & {"r", "R"})
