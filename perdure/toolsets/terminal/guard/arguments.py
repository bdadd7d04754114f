"""Reads programs' arguments: the command that a wrapper runs, the files that are written, and what git is told."""

import posixpath
import re
import shlex
from collections.abc import Container
from itertools import pairwise

from . import rules


def flags(args: list[str]) -> set[str]:
    """`-rf --force` gives r, f and force."""
    options = [word for word in args[: args.index("--") if "--" in args else None] if word.startswith("-")]
    return {flag for word in options for flag in ([word[2:].partition("=")[0]] if word[:2] == "--" else word[1:])}


def operands(args: list[str], valued: Container[str] = ()) -> list[str]:
    """The words that are neither options nor the values of the `valued` ones."""
    found, rest = [], iter(args)
    for word in rest:
        if _takes_value(word, valued):
            next(rest, None)
        elif word and not word.startswith("-"):
            found.append(word)
    return found


def _takes_value(word: str, valued: Container[str]) -> bool:
    return word in valued or (bool(re.fullmatch(r"-[a-zA-Z]{2,}", word)) and _ends_in_valued(word, valued))


def _ends_in_valued(cluster: str, valued: Container[str]) -> bool:
    """As `-ne` does for sed. In `-ename`, the value has begun."""
    return f"-{cluster[-1]}" in valued and not any(f"-{letter}" in valued for letter in cluster[1:-1])


def after_options(args: list[str], valued: Container[str]) -> list[str]:
    """What follows the leading options and assignments."""
    start = 0
    while start < len(args) and re.match(r"-|\w+=", args[start]):
        start += 2 if _takes_value(args[start], valued) else 1
    return args[start:]


def program(word: str) -> str:
    """`node_modules/.bin/prisma` and `prisma@5` are both prisma."""
    name = posixpath.basename(word)
    return name.partition("@")[0] or name


def wrapped(wrapper: str, args: list[str]) -> list[str]:
    """The command that a wrapper such as `sudo -u root` runs."""
    command = after_options(args, rules.WRAPPERS[wrapper])
    for at, option in enumerate(args[: len(args) - len(command)]):
        if wrapper == "env" and option in ("-S", "--split-string"):
            return ["sh", "-c", " ".join([*args[at + 1 : at + 2], *map(shlex.quote, args[at + 2 :])])]
    return command[1:] if wrapper in rules.WRAPPERS_WITH_OPERAND else command


def run_by(name: str, args: list[str]) -> list[str]:
    """The command that a runner such as `uv run` or `docker exec db` runs, if this is one."""
    if not (runner := rules.RUNNERS.get(name)):
        return []
    rest = after_options(args, runner.valued)
    if rest[:1] and rest[0] in runner.groups:
        rest = after_options(rest[1:], runner.valued)
    if rest[:1] and rest[0] in runner.verbs:
        rest = rest[1:]
    elif not runner.verb_is_optional or runner.own_verbs.intersection(rest[:1]):
        return []
    if runner.after_dashes and "--" in rest:
        return rest[rest.index("--") + 1 :]
    command = after_options(rest, runner.valued)
    own = rest[: len(rest) - len(command)]
    entrypoint = [value for option, value in pairwise(_split_values(own)) if option == "--entrypoint"]
    return entrypoint + command[runner.operands :]


def run_by_fd(args: list[str]) -> list[str]:
    return next((args[at + 1 :] for at, word in enumerate(args) if word in ("-x", "-X", "--exec", "--exec-batch")), [])


def _split_values(args: list[str]) -> list[str]:
    return [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]


def written_files(name: str, args: list[str]) -> list[str]:
    named = operands(args, rules.VALUED_OPTIONS.get(name, ()))
    options = list(pairwise(_split_values(args)))
    if name in ("sed", "perl") and flags(args) & {"i", "in-place"}:
        has_script = any(re.match(r"-[a-hj-zA-Z]*[ef]|--(expression|file)", word) for word in args)
        has_script |= len(named) < len(operands(args))
        return named[0 if has_script else 1 :] or ["."]
    if name == "dd":
        return [arg[3:] for arg in args if arg.startswith("of=")]
    if name in ("curl", "wget", "sort"):
        return [value for option, value in options if re.fullmatch(r"-\w*[oO]|--output", option)]
    folders = [value for option, value in options if option in ("-t", "--target-directory")]
    if name in rules.WRITE_TO_LAST:
        return folders if folders and name != "rsync" else named[-1:]
    return named if name in rules.WRITE_TO_ALL else []


def git_command(args: list[str]) -> list[str]:
    """The subcommand and its arguments."""
    return after_options(args, rules.GIT_VALUED)


def git_keeps_history(command: list[str]) -> bool:
    """Whether it writes to the index or the history, as a commit does."""
    if command[:1] in (["branch"], ["tag"]):
        return bool(operands(command[1:]))
    return not rules.RECORDING_GIT.isdisjoint(command[:1]) and not (
        command[0] == "checkout" and git_changes_only_files(command)
    )


def git_changes_only_files(command: list[str]) -> bool:
    """Whether it removes or restores files, and leaves branches as they are."""
    if command[:1] == ["checkout"]:
        return "--" in command or "." in command
    return command[:1] in (["restore"], ["clean"], ["rm"])
