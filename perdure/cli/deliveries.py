"""Triggers and their deliveries, laid out for reading."""

from collections.abc import Sequence

from rich.table import Column

from perdure.client.triggers import Trigger, TriggerDelivery
from perdure.protocol.budget import describe
from perdure.protocol.text import command_line, preview, utc

from .output import STYLES, emit, styled, tell
from .tables import new_table, print_table


def print_triggers(triggers: Sequence[Trigger]) -> None:
    table = new_table(*(Column(name, overflow="fold") for name in ("NAME", "AGENT", "VERIFY", "STATE", "LAST")))
    for each in triggers:
        last = f"{utc(each.deliveries[0].at)}, {each.deliveries[0].state}" if each.deliveries else ""
        table.add_row(*map(styled, (each.name, each.agent, each.verify, _state(each), last)))
    print_table(table)
    _warn(triggers)


def print_trigger(trigger: Trigger) -> None:
    facts = {
        trigger.name: _state(trigger),
        "Address": f"POST {trigger.url}" + ", at `perdure web`" * trigger.url.startswith("/"),
        "Signature": f"{trigger.verify}, with the web server's {trigger.secret_env}",
        "Agent": trigger.agent,
        "Task": preview(trigger.task, 300),
        "When": trigger.when,
        "Conversation": trigger.conversation,
        "Trusted": ", ".join(trigger.trust),
        "Labels": ", ".join(f"{name}={value}" for name, value in trigger.labels.items()),
        "Budget": ", ".join(describe(limit, amount) for limit, amount in trigger.budget.items()),
    }
    emit("\n".join(f"{name}: {value}" for name, value in facts.items() if value) + "\n" * bool(trigger.deliveries))
    if trigger.deliveries:
        print_deliveries(trigger.deliveries)
    _warn([trigger])


def print_deliveries(deliveries: Sequence[TriggerDelivery]) -> None:
    fixed = (Column(name, no_wrap=True) for name in ("DELIVERY", "ARRIVED", "STATE"))
    table = new_table(*fixed, Column("EVENT, RUN OR CAUSE", overflow="fold"))
    for each in deliveries:
        about = ": ".join(filter(None, [each.event, each.run, each.cause]))
        table.add_row(each.id, utc(each.at), styled(each.state, STYLES.get(each.state, "")), styled(about))
    print_table(table)


def _state(trigger: Trigger) -> str:
    counts = (f"{number:,} {how}" for how in ("waiting", "failed") if (number := getattr(trigger, how)))
    return ", ".join(["paused" if trigger.paused else "on", *["rehearsal"] * trigger.rehearsal, *counts])


def _warn(triggers: Sequence[Trigger]) -> None:
    for each in triggers:
        if each.refusal:
            tell(f"{each.name}: a request was refused at {utc(each.refused_at)}: {each.refusal}.", "yellow")
        if each.failed:
            tell(f"{each.name}: to try those that failed again: {command_line('trigger retry', each.name)}", "yellow")
    for agent in sorted({each.agent for each in triggers if not each.has_worker}):
        tell(f'No worker serves the agent "{agent}", so deliveries wait. In its folder: perdure worker', "yellow")
