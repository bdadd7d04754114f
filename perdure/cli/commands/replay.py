"""Trying the present agent on past runs."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.errors import PerdureError
from perdure.protocol.budget import describe
from perdure.protocol.options import Selection
from perdure.protocol.text import command_line, count

from ..options import AgentFile, AsJson, Yes, confirm
from ..output import console, emit, emit_json, spending, styled, tell

if TYPE_CHECKING:
    from perdure.agent import Agent
    from perdure.replay.cases import Case
    from perdure.replay.verdicts import Replay

_UNASKED_REPLAYS = 50
_STYLES = {"same": "green", "improved": "cyan", "changed": "red", "diverged": "yellow"}


async def replay(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="ID…", help="Runs and batches, or folders of saved cases.")
    ] = None,
    *,
    agent: AgentFile = None,
    filters: Selection,
    of: Annotated[str | None, typer.Option(metavar="NAME", help="Whose runs. Default: the present agent's.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only this many runs, the newest.")] = None,
    times: Annotated[int, typer.Option(min=1, help="How often to replay each case. The worst counts.")] = 1,
    total_usd: Annotated[float | None, typer.Option(help="Dollars for all cases together.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the verdicts as JUnit XML.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Only write the runs there, as cases.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> int:
    """Give past tasks to the present agent, on their recorded results, and compare the effects. It runs no tool."""
    from perdure.agent import load_agent
    from perdure.replay.running import load_cases

    from ..logs import configure_logs

    configure_logs(quiet=True)
    present, names = load_agent(agent), names or []
    if save and (junit or total_usd or times > 1):
        raise PerdureError("--save replays nothing, so it takes no --junit, --times or --total-usd.")
    if save or not (saved := list(filter(_is_saved, names))):
        cases = await _stored(names, of or present.name, filters, limit)
    elif saved != names or of or limit or any(filters.values()):
        raise PerdureError("Saved cases go with no run and no filter. To replay some of them, name their files.")
    else:
        cases = load_cases(saved)
    if save:
        return _save(cases, save, present, as_json)
    if junit:  # Before anything is paid for, and so that no earlier result is left there.
        _write(junit, "")
    if len(cases) * times > _UNASKED_REPLAYS and sys.stdin.isatty() and not (yes or total_usd):
        tell(f"This will make {count(len(cases) * times, 'replay')}, and each pays for its model.")
        confirm("Go on?", yes, "Nothing was replayed")
    found = await _replay(cases, present, times, total_usd)
    if junit:
        _write(junit, found.junit())
    emit_json(found) if as_json else _print(found)
    return 0 if found.passed else 1


def _is_saved(name: str) -> bool:
    """A batch may be named after the folder of its documents."""
    path = Path(name)
    return "/" in name or (path.suffix == ".json" and path.is_file()) or any(path.glob("*.json"))


async def _stored(ids: list[str], of: str, filters: Selection, limit: int | None) -> "list[Case]":
    from perdure.client import Client
    from perdure.client.replaying import find_cases

    async with await Client.connect() as client:
        cases, left_out = await find_cases(client.backend, ids, of, filters, limit)
    if left_out:
        tell(f"Left out: {count(left_out, 'run')} that did not complete. --status chooses others.", "yellow")
    return cases


def _save(cases: "Sequence[Case]", folder: Path, agent: "Agent", as_json: bool) -> int:
    from perdure.replay.files import save_cases

    written = save_cases(cases, folder, agent)
    if as_json:
        emit_json({"saved": list(map(str, written)), "kept": len(cases) - len(written)})
    elif written:
        emit("\n".join(map(str, written)))
    kept = f", and left {len(cases) - len(written):,} that were there" * (len(written) < len(cases))
    tell(f"Saved {count(len(written), 'case')}{kept}. They hold the runs' data, so read them before you commit them.")
    tell(f"To replay them: {command_line('replay', f'{folder}/')}")
    return 0


async def _replay(cases: "Sequence[Case]", agent: "Agent", times: int, total_usd: float | None) -> "Replay":
    from rich.progress import Progress

    from perdure.replay.running import replay_cases

    with Progress(console=console(), transient=True, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Replaying", total=len(cases) * times)
        return await replay_cases(cases, agent, times, total_usd, lambda: progress.advance(bar))


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise PerdureError(f"Cannot write {path}: {error.strerror}.") from None


def _print(found: "Replay") -> None:
    from rich.table import Column

    from ..tables import new_table, print_table

    figures = (Column(name, justify="right") for name in ("STEPS", "TOKENS", "COST"))
    table = new_table(Column("CASE", overflow="fold"), Column("VERDICT", no_wrap=True), *figures)
    for case in found.cases:
        usage, times = case.usage, len(case.verdicts)
        share = f" ({case.verdicts.count(case.verdict)} of {times})" * (times > 1)
        cost = "" if usage.usd is None else describe("usd", usage.usd)
        verdict = styled(case.verdict + share, _STYLES[case.verdict])
        table.add_row(styled(case.title), verdict, str(usage.steps), f"{usage.tokens:,}", cost)
    print_table(table)
    for case in (case for case in found.cases if case.differences):
        emit(f"\n{case.title}: {case.verdict}\n  " + case.describe().replace("\n", "\n  "))
    counts = ", ".join(f"{number:,} {verdict}" for verdict, number in found.counts.items())
    emit(f"\n{count(len(found.cases), 'case')}: {counts} ({spending(found.usage)})")
