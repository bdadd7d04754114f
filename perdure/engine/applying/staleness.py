"""Why a rehearsal cannot be applied as it stands. All of this is asked before the first effect."""

from collections.abc import Iterator

from perdure.masking import mask
from perdure.protocol.text import clean, first_of, preview
from perdure.rehearsal.files import with_real_results
from perdure.rehearsal.freshness import Freshness, Reading, Stale
from perdure.rehearsal.noted import Noted
from perdure.snapshots.carrying import conflicts, item_at
from perdure.snapshots.unified import content_of
from perdure.tools.targets.finding import scalars
from perdure.toolsets.files import search_files
from perdure.toolsets.terminal.guard.judging import judge
from perdure.toolsets.terminal.guard.reach import paths_named
from perdure.toolsets.terminal.tool import TERMINAL

from .application import Application

_GONE = "The agent no longer has the specialist that read this."


def objections(it: Application, specialist: str) -> Iterator[str]:
    """Each agent's worker judges that agent's tools and workspace."""
    own = [noted for noted in it.due if noted.specialist == specialist]
    for noted in own:
        if noted.kind == "held" and noted.tool not in it.runtime.toolbox.tools:
            yield f"The agent no longer has the tool {it.name(noted)}."
    texts = {it.copy: str(it.workspace)} | it.results_in_files(it.due[-1])
    _, changes = with_real_results(it.runtime.store, (change for noted in own for change in noted.changes), texts)
    for path, why in conflicts(changes, it.workspace).items():
        by = ", ".join(it.name(noted) for noted in own if any(each.path == path for each in noted.changes))
        yield f"{clean(path)} is not as {by or 'the rehearsal'} found it: {why}."
    yield from _stale_reads(it, specialist)


def _stale_reads(it: Application, specialist: str) -> Iterator[str]:
    freshness, reads, changed = Freshness(), set(it.reads()), set[str]()
    freshness.note_given(it.rehearsed.given)
    written: list[Noted] = []
    found: dict[Reading, dict[str, Stale]] = {}
    for noted in it.before_last_effect():
        freshness.note_given(noted.result.defaults)
        if noted in reads and not _was_of_own_writing(it, noted, written):
            freshness.note_read(_reading(it, noted, changed))
        elif noted.kind == "files" and noted.specialist == specialist:
            for reading in _files_read(it, noted, changed):
                freshness.note_read(reading)
        if noted in it.due:
            for stale in freshness.judge(it.in_workspace(noted.arguments) | noted.result.defaults):
                found.setdefault(stale.reading, {})[it.name(noted)] = stale
        elif noted.is_effect and it.progress.done(noted.key):
            freshness.note_applied(noted.arguments | noted.result.defaults)
        freshness.note_given(noted.value if noted.kind == "held" else "")
        changed |= {change.path for change in noted.changes}
        written += [noted] * bool(noted.changes)
    for reading, by_effect in found.items():
        yield _told(reading, by_effect)


def _reading(it: Application, read: Noted, changed: set[str]) -> Reading:
    again = it.progress.fresh.get(read.key)
    both = [it.in_workspace(read.value), it.value(again) if again else _GONE]
    if read.tool == search_files.name:
        both = [
            "\n".join(line for line in str(each).splitlines() if line.partition(":")[0] not in changed) for each in both
        ]
    return Reading(it.name(read), read.tool, read.arguments, *both)


def _was_of_own_writing(it: Application, read: Noted, written: list[Noted]) -> bool:
    """Whether it fails now, and had given nothing but what the rehearsal had put in files."""
    if not (again := it.progress.fresh.get(read.key)) or again.ok:
        return False
    items = (change.after for noted in written for change in noted.changes)
    texts = [
        content_of(it.runtime.recorder.trees, each).decode(errors="replace")
        for each in items
        if each and each.kind == "file"
    ]
    return bool(texts) and all(any(str(value).strip() in text for text in texts) for value in scalars(read.value))


def _files_read(it: Application, noted: Noted, changed: set[str]) -> Iterator[Reading]:
    """A command is not run again. It counts as a read of the files that it names, if the store holds them."""
    trees, missing = it.runtime.recorder.trees, it.runtime.store.snapshots.missing
    command = it.in_workspace(noted.arguments["command"]) if noted.tool == TERMINAL else ""
    for path in (each for each in paths_named(command, judge(command, it.workspace)) if it.workspace in each.parents):
        name = path.relative_to(it.workspace).as_posix()
        then, now = trees.find(noted.snapshots[0].before, name), item_at(path)
        if name not in changed and then and then.kind == "file" and then != now and not missing([then.value]):
            old, new = trees.content(then.value), path.read_bytes() if now and now.kind == "file" else b""
            texts = (it.runtime.secrets.scrub(each.decode(errors="replace")) for each in (old, new))
            yield Reading(f"{clean(name)}, read by {it.name(noted)},", name, {}, *texts)


def _told(reading: Reading, by_effect: dict[str, Stale]) -> str:
    lost = sorted({value for stale in by_effect.values() for value in stale.lost})
    shown = mask(whole := str(reading.then)).lower()  # In their normal form, secrets would not be known as such.
    named = [value if value in shown or value not in whole.lower() else "a secret" for value in lost]
    what = f"uses {preview(', '.join(named), 200)} from it" if lost else "may have worked a number out from it"
    lines = [f"What {reading.name} gave has changed, and {', '.join(first_of(list(by_effect), 5))} {what}:"]
    return "\n".join([*lines, *(f"  {line}" for line in reading.difference(lost))])
