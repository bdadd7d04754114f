"""Which files a command may change. It errs towards too many, since keeping one needlessly costs only a copy."""

import os
import re
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from pathlib import Path

from wcmatch import glob

from perdure.protocol.limits import MAX_SNAPSHOT_FILES
from perdure.snapshots.reach import Reach, is_folder

from . import rules
from .arguments import flags, git_command, operands, written_files
from .judging import Judgement, Simple
from .words import FOUND, UNKNOWN

_MAX_MENTIONS = 200
_PATH_LIKE = re.compile(r"[^\s'\"`=,:;|&<>(){}\[\]$\x00]{1,255}")
_DELETERS = ("rm", "unlink", "shred", "truncate")


def reach_of(script: str, verdict: Judgement, is_allowed: Container[int | None]) -> Reach:
    """`is_allowed` holds the places of the commands that need no approval."""
    if verdict.only_reads:
        return Reach(only_copies=True)
    named = paths_named(script, verdict)
    reach = Reach(list(islice(filter(os.path.isfile, named), _MAX_MENTIONS)))
    reach.folders = list(islice(filter(is_folder, named), _MAX_MENTIONS))
    reach.only_copies = all(each.name in rules.READERS | rules.COPIERS | {">", ">>"} for each in verdict.commands)
    for command in verdict.commands:
        own = _reach_of(command, reach.mentions)
        reach.changes += own.changes
        reach.moves += own.moves
        reach.destroys += own.destroys
        reach.combs |= command.in_bulk and bool(written_files(command.name, [*command.args, "{}"]))
        if command.start_byte in is_allowed:
            reach.allowed += [*own.changes, *own.moves, *own.destroys]
        else:
            reach.is_unknown |= own.is_unknown and "mktemp" not in script
    return reach


def paths_named(script: str, verdict: Judgement) -> list[Path]:
    """Each word that could be one."""
    folders, words = dict.fromkeys(each.folder for each in verdict.commands), dict.fromkeys(_PATH_LIKE.findall(script))
    known = ((each.folder, word) for each in verdict.commands for word in each.args if not _is_blank(Path(word).name))
    named = [path for folder, word in known for path in _paths(folder, word)]
    named += [path for folder in folders for word in islice(words, 10 * _MAX_MENTIONS) for path in _paths(folder, word)]
    return list(dict.fromkeys(named))


def _reach_of(command: Simple, mentions: list[Path]) -> Reach:
    name, args = command.name, command.args
    if name == "git" and git_command(args)[:1] in (["mv"], ["rm"]):
        name, *args = git_command(args)

    def paths(words: Iterable[str]) -> list[Path]:
        """A word that is wholly unknown may be any file that the script names, as in a loop over them."""
        return [path for word in words for path in (mentions if _is_blank(word) else _paths(command.folder, word))]

    written, options = written_files(name, args), flags(args)
    if name in _DELETERS:
        is_unknown = any(_is_blank(Path(word).name) for word in written) or (command.in_bulk and not written)
        known = [word for word in written if not _is_blank(Path(word).name)]
        doomed = paths(known) if name in ("rm", "unlink") else _followed(paths(known))
        takes_folders = options & {"r", "R", "recursive"}
        return Reach(destroys=[each for each in doomed if takes_folders or not is_folder(each)], is_unknown=is_unknown)
    if name in ("mv", "cp", "install", "rsync", "ln"):
        return _reach_of_copy(command.folder, name, args, mentions)
    if name in (">", "dd", "curl", "wget", "sort") or (name == "tee" and not options & {"a", "append"}):
        targets = _followed(paths(args if name == ">" else written))
        return Reach(destroys=[each for each in targets if not is_folder(each)])
    if name in ("sed", "perl") and written and not _keeps_a_copy(args):
        targets = _followed(paths(word for word in written if not _is_blank(Path(word).name) or "/" not in word))
        return Reach(changes=mentions * command.in_bulk, destroys=list(filter(os.path.isfile, targets)))
    if name == ">>" or written:
        targets = paths(word for word in written or args if not _is_blank(Path(word).name) or "/" not in word)
        return Reach(changes=_followed(targets) + mentions * command.in_bulk)
    return Reach(changes=_followed(paths(_words_to_distrust(command))))


def _reach_of_copy(folder: str, name: str, args: list[str], mentions: list[Path]) -> Reach:
    """Each source takes the place of what is at the destination, or of its namesake in there."""
    named, options = operands(args, {"-t", "--target-directory", *rules.VALUED_OPTIONS.get(name, ())}), flags(args)
    places = written_files("cp", args) if name != "rsync" else named[-1:]
    words = named if options & {"t", "target-directory"} else named[:-1]
    pairs: list[tuple[Path, Path]] = []
    for word in words:
        spills = (
            word.endswith("/.") or (name == "rsync" and word.endswith("/")) or options & {"T", "no-target-directory"}
        )
        for source in mentions if _is_blank(word) else _paths(folder, word):
            for place in (each for one in places for each in (mentions if _is_blank(one) else _paths(folder, one))):
                pairs.append((source, place.resolve() / source.name if _is_dir(place) and not spills else place))
                if len(pairs) > MAX_SNAPSHOT_FILES:
                    return Reach(is_unknown=True)
    targets = [target for source, place in pairs for target in _namesakes(source, place)]
    targets = _followed(targets) if name == "cp" else targets
    sources = [source for source, _ in pairs] if name == "mv" else []
    spares = options & {"n", "no-clobber", "b", "backup"} or (name == "ln" and not options & {"f", "force"})
    return Reach(changes=targets, moves=sources, destroys=[] if spares else [t for t in targets if not is_folder(t)])


def _namesakes(source: Path, place: Path) -> Iterator[Path]:
    if is_folder(source) and _is_dir(place):
        return (place / each.relative_to(source) for each in islice(source.rglob("*"), MAX_SNAPSHOT_FILES))
    return iter([place])


def _words_to_distrust(command: Simple) -> list[str]:
    """Those that a program which we know little of may take for files to change."""
    name, args, texts = command.name, command.args, command.documents
    if name == "git":
        verb, *args = git_command(args) or [""]
        if verb == "config" and any(re.search(r"(?i)hookspath|fsmonitor|sshcommand|^alias\.", word) for word in args):
            return [".git/config"]
        name = "patch" if verb in ("apply", "am", "checkout", "restore") else name
    if name in rules.READERS | rules.LEAVE_FILES | rules.SHELLS:
        return []
    if rules.INTERPRETER.fullmatch(name):  # Only code that stands in the line, and what that is given.
        args = args if flags(args) & {"c", "e"} or texts else operands(args, ("-m",))[1:] * ("-m" not in args)
    found = [word for text in (*args, *texts) for word in _PATH_LIKE.findall(text)][: 10 * _MAX_MENTIONS]
    return list(dict.fromkeys([*found, *(word[2:] for word in found if word[:2] in ("a/", "b/"))]))


def _keeps_a_copy(args: list[str]) -> bool:
    """As with `sed -i.bak`."""
    return any(re.match(r"-\w*i\W|--in-place=.", word) for word in args)


def _is_blank(word: str) -> bool:
    return bool(word) and not word.replace("{}", "").strip(UNKNOWN + FOUND)


def _is_dir(path: Path) -> bool:
    """`Path.is_dir` raises for a place that the worker may not look at."""
    return os.path.isdir(path)  # noqa: PTH112


def _followed(paths: list[Path]) -> list[Path]:
    """Writing to a link writes to its file."""
    return [Path(os.path.realpath(path)) for path in paths]


def _paths(folder: str, word: str) -> list[Path]:
    """What the word may name, with no link among its folders. An unknown part may be anything."""
    if UNKNOWN in folder or _is_blank(word) or len(word) > 1000 or "\n" in word:
        return []
    names = [word] if UNKNOWN not in word else [word.lstrip(f"{UNKNOWN}/").replace(UNKNOWN, "_")]
    pattern = re.sub(rf"[{UNKNOWN}{FOUND}]+|\{{\}}", "*", word)
    if re.search(r"[*?\[{]", pattern) and pattern.count("{") < 4:
        try:
            found = glob.iglob(pattern, root_dir=folder, flags=glob.BRACE | glob.NODOTDIR)
            names += islice(found, MAX_SNAPSHOT_FILES)
        except Exception:  # Such as braces that stand for too many words.
            pass
    whole = (os.path.split(os.path.join(folder, name)) for name in names)  # noqa: PTH118 (keeps a last slash)
    return [Path(os.path.normpath(Path(os.path.realpath(parent), last))) for parent, last in whole]
