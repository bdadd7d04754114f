"""`perdure apply`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.protocol.text import command_line, count

from ..options import AsJson, Who, Yes, confirm
from ..output import beside_diff, emit_json, quoted, tell, to_json

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.protocol.status import RunStatus
    from perdure.record.rehearsals import Rehearsal, RehearsedEffect

_STATES = {"happened": "applied", "duplicate": "done before", "open": "not applied", "under_way": "under way"}


async def apply(
    client: "Client",
    name: Annotated[str, typer.Argument(metavar="ID", help="A rehearsal's id, or the name of a batch of them.")],
    skip: Annotated[
        list[str] | None, typer.Option(metavar="CALL", help="Leave this one out, now and from now on. Repeats.")
    ] = None,
    also: Annotated[
        list[str] | None, typer.Option(metavar="CALL", help="Apply this one, although it was left out. Repeats.")
    ] = None,
    reason: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    yes: Yes = False,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Carry out what a rehearsal would have done, once you have seen it. Given again, it repeats nothing."""
    from perdure.client.applying import choose
    from perdure.protocol.state import APPLICATION

    from ..foreground import hosted, let_notices_go

    listed = await client.rehearsal(name)
    chosen = choose(listed, skip or (), also or ())
    for effect in listed.effects:
        tell(_described(effect, is_chosen=effect.name in chosen), "" if effect.name in chosen else "dim")
    unlisted = listed.refused.keys() - {each.run for each in listed.effects}
    for line in [*listed.notes, *(why for run_id, why in listed.refused.items() if run_id in unlisted and chosen)]:
        tell(line, "yellow")
    if chosen or any(not each.is_applied and each.state != "skipped" for each in listed.effects):
        confirm(f"Apply {count(len(chosen), 'effect')}?", yes, "Nothing was applied")
    is_batch = await client.batches.is_batch(name)
    if chosen and not is_batch:
        tell(f"To follow it from elsewhere: {command_line('watch', listed.application or name + APPLICATION)}", "dim")
    queue = await client.queue_of(listed.effects[0].run) if listed.effects else None
    async with hosted("" if is_batch else await client.run(name).unhosted_queue() or "") as runtime:
        if chosen and queue and not await client.backend.is_served(queue):
            tell("No worker serves its agent, so this waits for one: perdure worker", "yellow")
        done = await client.apply(
            name,
            skip=skip or (),
            also=also or (),
            seen=listed.seen,
            reason=reason,
            who=who,
            on_progress=_tell_row if is_batch else None,
        )
        if runtime and done.application:
            await let_notices_go(client.run(done.application))
    _conclude(done)
    if as_json:
        emit_json(done)
    return done.exit_code


def _described(effect: "RehearsedEffect", *, is_chosen: bool) -> str:
    state = "" if effect.state == "open" else _STATES.get(effect.state, effect.state)
    state = state if is_chosen or effect.is_applied else "skipped"
    lines = [
        f"{effect.name} {effect.tool} {to_json(beside_diff(effect.arguments, effect.diff))}" + (state and f" ({state})")
    ]
    if is_chosen:
        lines += [f"It would have asked{why and ': ' + ' '.join(why.split())}" for why in effect.reasons]
        lines += [f"{to_json(text)} stands for the result of {source}" for text, source in effect.stand_ins.items()]
    return "\n  ".join(lines + effect.notes) + quoted(effect.diff or "") * is_chosen


def _tell_row(status: "RunStatus") -> None:
    tell(f"{status.applies}: {status.answer or 'not all of it was applied.'}", "dim")


def _conclude(done: "Rehearsal") -> None:
    for problems, style in ((done.refused, "red"), (done.stopped, "red"), (done.waiting, "yellow")):
        for run_id, why in problems.items():
            tell(why if run_id == done.id else f"{run_id}: {why}", style)
    states = Counter(_STATES.get(each.state, each.state) for each in done.effects)
    told = ", ".join(f"{number:,} {state}" for state, number in states.items())
    if told or not done.exit_code:
        tell(f"{done.id}: {told or 'there is nothing to apply'}.", "yellow" if done.exit_code else "green")
    if done.stopped or done.waiting:
        tell(f"To go on after that: {command_line('apply', done.id)}. To leave a call out, add --skip CALL.")
    elif done.refused and told:
        tell("Rehearse again, or leave out what has changed with --skip CALL.")
