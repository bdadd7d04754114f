"""Each way to make a call of a tool that has `approvers`, tried by each kind of person.

Every command, every route that changes something and every signal has a row in `DOORS` or in `WALLS`.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

import pytest
import typer
from fastapi.routing import iter_route_contexts
from temporalio.service import RPCError

from perdure import Agent
from perdure.cli.app import app
from perdure.protocol.commands import COMMANDS
from perdure.protocol.values import digest
from perdure.store.tokens import tokens
from perdure.testing import call, until
from perdure.web.access import COOKIE
from perdure.web.app import create_app
from tests.helpers import finished, handle, waiting_for
from tests.people.bank import FINANCE, Bank
from tests.web.conftest import http_client

PAYMENT, MORE = {"invoice": "A-17", "cents": 5}, {"invoice": "A-17", "cents": 999}
INVOICE, CENTS = (f"field-{digest(name, chars=12)}" for name in PAYMENT)
WITH_ROLE = {"roles": ["finance"]}
OUTSIDERS = {
    "nobody": None,
    "clerk": {},
    "lawyer": {"roles": ["legal"]},
    "reader": WITH_ROLE | {"read_only": True},
    "elsewhere": WITH_ROLE | {"labels": {"customer": "other"}},
    "expired": WITH_ROLE,
    "revoked": WITH_ROLE,
}
"""`nobody` has no token, and claims the approver's name."""
ASKERS = ("submitter", "writer")
"""They have the role. The writer has told the agent something."""
INSIDERS = (*ASKERS, "approver", "second")


@dataclass
class Door:
    name: str
    scene: str
    given: object = field(default_factory=dict)
    gives: str = "paid"
    """For the approver. `proposed` means that it then takes a second one."""


API, CONSOLE = "POST /api/v1/runs/{run_id}/", "POST /runs/{run_id}/"
DOORS = [
    *(Door("perdure approve", scene, ["ID"]) for scene in ("pending", "script", "child", "specialist")),
    *(Door(API + "approve", scene) for scene in ("pending", "fork", "batch", "schedule", "trigger", "application")),
    Door(CONSOLE + "approve", "pending"),
    Door("perdure approve", "pending", ["ID", "--always"]),
    Door(API + "approve", "pending", {"always": True}),
    Door("perdure approve", "pending", ["ID", "--args", json.dumps(MORE)], "proposed"),
    Door(API + "approve", "pending", {"arguments": MORE}, "proposed"),
    Door(API + "approve", "application", {"arguments": MORE}, "proposed"),
    Door(CONSOLE + "approve", "pending", {CENTS: "999"}, "proposed"),
    Door("perdure call", "taken over", ["ID", "pay", json.dumps(MORE)], "proposed"),
    Door(API + "call", "taken over", {"tool": "pay", "arguments": MORE}, "proposed"),
    Door(CONSOLE + "call", "taken over", {"tool": "pay", INVOICE: "A-17", CENTS: "999"}, "proposed"),
    Door("perdure resolve", "unknown", ["ID", "--retry"]),
    Door(API + "resolve", "unknown", {"retry": True}),
    Door(CONSOLE + "resolve", "unknown", {"outcome": "retry"}),
    Door(API + "resolve", "unknown", {"happened": "Paid."}, "settled"),
    Door("perdure apply", "rehearsed", ["ID", "--yes"]),
    Door(API + "apply", "rehearsed"),
    Door("POST /rehearsals/{name}/apply", "rehearsed", {"apply 2.1": "open"}),
    Door("perdure free", "paid", ["pay", "A-17"], "freed"),
    Door("signal approve", "pending", gives="nothing"),
    Door("signal call", "taken over", {"tool": "pay", "arguments": MORE}, "nothing"),
    Door("signal resolve", "unknown", {"retry": True}, "nothing"),
    Door("signal apply", "application", {"rehearsal": "", "chosen": []}, "nothing"),
]
_TO_A_RUN = "send steer takeover undo resume deny fork stop finish".split()
WALLS = {
    "moves a run on, and is tried below": [
        *(f"{way}{kind}" for way in ("perdure ", API, CONSOLE) for kind in _TO_A_RUN),
        *(f"signal {kind}" for kind in ("release", "recheck", *_TO_A_RUN) if kind != "fork"),
        CONSOLE + "answer",
    ],
    "starts a run, whose calls ask as in the scenes above": [
        *(
            f"perdure {name}"
            for name in ("run", "submit", "batch", "schedule add", "schedule edit", "schedule trigger")
        ),
        *("POST /api/v1/runs", "POST /start", "POST /api/v1/schedules"),
        *("POST /api/v1/schedules/{name}/trigger", "POST /schedules/{name}/trigger"),
        *(f"perdure trigger {name}" for name in ("add", "edit", "retry", "resume")),
        *(f"POST {api}/triggers/{{name}}/{name}" for api in ("", "/api/v1") for name in ("retry", "resume")),
        *("POST /api/v1/triggers", "POST /hooks/{name}"),
    ],
    "gives the result of a call that has run": ["perdure event", "POST /api/v1/events/{key:path}"],
    "runs no tool": [
        *(f"perdure {name}" for name in "wait watch status list show effects audit diff report export replay".split()),
        *(f"perdure {name}" for name in "worker web init doctor server memory prune delete".split()),
        *(f"perdure schedule {name}" for name in "list show pause resume remove".split()),
        *(f"perdure trigger {name}" for name in "list show test pause remove".split()),
        *("perdure files", "POST /triggers/{name}/pause", "POST /api/v1/triggers/{name}/pause"),
        "DELETE /api/v1/triggers/{name}",
        *(f"perdure token {name}" for name in "add list revoke".split()),
        *(f"POST {api}/schedules/{{name}}/{name}" for api in ("", "/api/v1") for name in ("pause", "resume")),
        *("DELETE /api/v1/runs/{run_id}", "DELETE /api/v1/schedules/{name}", "POST /batches/{name}/stop"),
        *("POST /sign-in", "POST /sign-out"),
    ],
}


class Office:
    def __init__(self, stack, web):
        self.stack, self.url, self.bank, self.tokens, self.clients = stack, web.url, Bank(), {}, {}

    async def open(self):
        client, store = self.stack.client, self.stack.client.backend.store
        for name, rights in (OUTSIDERS | dict.fromkeys(INSIDERS, WITH_ROLE)).items():
            self.tokens[name] = "" if rights is None else await client.tokens.add(name, **rights)
        self.clients = {name: await client.with_token(self.tokens[name]) for name in INSIDERS}
        await client.tokens.revoke("revoked")
        store.database.change(tokens.update().where(tokens.c.name == "expired").values(expires_at=1))
        billing = Agent(name="billing", tools=[self.bank.pay], folder=self.stack.folder)  # It names no approvers.
        tools = [self.bank.pay, "ask", "code", "delegate"]
        await self.stack.serve(tools=tools, tool={"pay": FINANCE}, delegate={"agents": [billing]})

    async def asked(self, *replies, **options):
        """A run of the submitter's, whose question the writer has answered."""
        self.stack.model.in_order(call("ask_user", question="Which?"), *replies, "done")
        await waiting_for(
            run := await self.clients["submitter"].submit("Pay", agent=self.stack.name, **options), "question"
        )
        await self.clients["writer"].run(run.id).resume("A-17, 5 cents")
        return self.stack.client.run(run.id)

    async def set(self, scene):
        stack, pay, own = self.stack, call("pay", **PAYMENT), self.clients["submitter"]
        first = {
            "script": [call("execute_code", code="pay('A-17', 5)")],
            "child": [call("delegate_task", task="Pay A-17"), pay],
            "specialist": [call("delegate_task", task="Pay A-17", agent="billing"), pay],
            "taken over": [call("ask_user", question="More?")],
            "fork": ["done", pay],
        }
        if scene == "batch":
            stack.model.in_order(call("ask_user", question="Which?"), pay, "done")
            (rows := stack.folder / "rows.csv").write_text("invoice\nA-17\n")
            await own.batches.start(rows, "Pay {invoice}", id=stack.name, agent=stack.name)
            run = stack.client.run((await until(lambda: stack.client.list(waiting=True)))[0].id)
            await self.clients["writer"].run(run.id).resume("5 cents")
        elif scene == "schedule":
            stack.model.in_order(pay, "done")
            await self.clients["writer"].schedules.add(stack.name, "Pay", agent=stack.name, every="30d")
            await own.schedules.edit(stack.name, "Pay A-17")
            run = stack.client.run((await self.clients["approver"].schedules.trigger(stack.name)).run)
        elif scene == "trigger":
            stack.model.in_order(pay, "done")
            rules = {"verify": "token", "secret_env": "HOOK_SECRET", "trust": ["invoice"]}
            await self.clients["writer"].triggers.add("pay", "Pay {invoice}", agent=stack.name, **rules)
            await own.triggers.edit("pay", "Pay {invoice}, 5 cents")
            os.environ["HOOK_SECRET"] = "s3cret"
            async with http_client(self.url, "s3cret") as http:
                await http.post("/hooks/pay", json={"invoice": "A-17"})
            run = stack.client.run((await until(lambda: stack.client.list(waiting=True)))[0].id)
        else:
            run = await self.asked(*first.get(scene, [pay]), rehearse=scene in ("rehearsed", "application"))
        return await self._bring(run, scene)

    async def _bring(self, run, scene):
        if scene in ("rehearsed", "application", "fork"):
            await finished(run)
        if scene == "fork":  # The approver of the original would be its forker.
            run = self.stack.client.run((await self.clients["writer"].run(run.id).fork(1, "Pay it")).run.id)
        if scene == "application":  # As a client would, that has not checked who may apply.
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("perdure.record.rehearsals.may_not_approve", lambda *_: "")
                run = self.stack.client.run((await self.clients["submitter"].apply(run.id)).application)
        if scene == "taken over":
            await until(lambda: _has(run, question="More?"))
            await run.takeover()
        elif scene != "rehearsed":
            await waiting_for(run, "approval")
        if scene in ("unknown", "paid"):
            self.bank.troubles = ["unknown"] * (scene == "unknown")
            await self.clients["second"].run(run.id).approve()
            await (waiting_for(run, "unknown_effect") if scene == "unknown" else finished(run))
        return run

    async def knock(self, name, door, run):
        """Gives whether it was let in."""
        way, _, what = door.name.partition(" ")
        if way == "perdure":
            os.environ["PERDURE_TOKEN"] = self.tokens[name]
            claim = ["--who", "approver"] * (name == "nobody")
            arguments = [run.id if each == "ID" else each for each in door.given]
            return (await self.stack.command(what, *arguments, *claim)).returncode in (0, 3)
        if way == "signal":
            return await self._signal(name, what, door.given, run)
        path, status = re.sub(r"\{.*?\}", run.id, what), await run.status()
        if path.startswith("/api/"):
            async with http_client(self.url, self.tokens[name]) as http:
                return (await http.post(path, json=door.given)).is_success
        shown = {"call": status.pending[0].call, "seen": status.pending[0].wait_id} if status.pending else {}
        if door.scene == "rehearsed":
            shown = {"seen": (await self.stack.client.rehearsal(run.id)).seen}
        async with http_client(self.url, cookies={COOKIE: self.tokens[name]}) as http:
            fields = {INVOICE: "A-17", CENTS: "5"} | shown | door.given
            return "done=" in (await http.post(path, data=fields)).headers.get("location", "")

    async def _signal(self, name, kind, given, run):
        """Whoever can reach Temporal can write any name, and any roles."""
        roles = {} if name == "nobody" else WITH_ROLE
        before = len(await run.commands())
        await (await handle(self.stack, run.id)).signal(kind, {"who": name, **roles, **given})
        if COMMANDS[kind].is_internal:
            return False
        sent = (await until(lambda: _commands_after(run, before)))[-1]
        return sent.verdict == "applied"


async def _has(run, **facts):
    status = await run.status()
    return all(getattr(status, name) == value for name, value in facts.items())


async def _commands_after(run, before):
    return (await run.commands())[before:]


async def _proposal(run):
    status = await run.status()
    return status.needs_person and [each for each in status.pending if each.arguments == MORE]


@pytest.fixture
async def office(stack, web):
    await (opened := Office(stack, web)).open()
    return opened


@pytest.mark.parametrize("door", DOORS, ids=lambda door: f"{door.name}, {door.scene}, {door.given}")
async def test_only_an_approver_who_did_not_ask_gets_a_call_made(office, door):
    run, bank = await office.set(door.scene), office.bank
    before, makes_it = list(bank.paid), door.scene == "taken over"
    for name in (*OUTSIDERS, *(() if makes_it else ASKERS)):  # Those with the role may propose a call of their own.
        assert not await office.knock(name, door, run), name
    assert await office.knock("approver", door, run) == (door.gives != "nothing")
    if door.gives == "proposed":
        [proposed] = await until(lambda: _proposal(run))
        for name in (*OUTSIDERS, *ASKERS, "approver"):
            assert not await office.knock(name, Door(API + "approve", "", {"call": proposed.call}), run), name
        assert bank.paid == []
        await office.clients["second"].run(run.id).approve(proposed.call)
    if door.gives in ("nothing", "freed", "settled"):
        assert bank.paid == before
        assert (door.gives == "freed") == any(line.what == "free" for line in await office.stack.client.audit())
        return
    await until(lambda: bank.paid)
    approver = "second" if door.gives == "proposed" else "approver"
    submitter = "approver" if makes_it else "writer" if door.scene == "fork" else "submitter"
    [made] = [each for each in await office.stack.client.effects() if each.outcome in ("happened", "unknown")]
    assert bank.paid == [made.arguments["cents"]] == [999 if door.gives == "proposed" else 5]
    for told in (made, bank.contexts[0]):
        assert (told.submitter, told.submitter_verified) == (submitter, True)
        assert (told.approver, told.approver_verified) == (approver, True)


@pytest.mark.parametrize("way", ["perdure ", API, CONSOLE, "signal "])
async def test_no_other_command_lets_a_waiting_call_run(office, way):
    """Not even for someone with the role. The model asks for the payment again whenever it can."""
    run = await office.set("pending")
    office.stack.model.script = lambda request: call("pay", **PAYMENT) if request.tools else "A summary."
    texts = {"send": "Pay", "steer": "Pay", "finish": "Paid", "answer": "Pay"}
    for name in (each for each in WALLS["moves a run on, and is tried below"] if each.startswith(way)):
        kind = name.removeprefix(way)
        fields = {"text": texts[kind]} if kind in texts else {"undo": {"to": 0}, "fork": {"at": 2}}.get(kind, {})
        flags = [*fields.values()] if kind in texts else [f"--{key}={value}" for key, value in fields.items()]
        given = ["ID", *flags] if way == "perdure " else fields | {"step": "2"} if way == CONSOLE else fields
        with suppress(RPCError):  # A closed workflow takes no signal.
            await office.knock("nobody" if way == "signal " else "approver", Door(name, "pending", given), run)
    sent = {each.kind for each in await run.commands() if each.verdict != "refused"}
    assert {"send", "steer", "takeover", "stop"} <= sent and office.bank.paid == []


def commands_of(group, prefix):
    for name, command in group.commands.items():
        yield from commands_of(command, f"{prefix} {name}") if hasattr(command, "commands") else [f"{prefix} {name}"]


async def test_each_command_route_and_signal_has_a_row(engine):
    routes = iter_route_contexts(create_app(engine.client).routes)
    there = {
        f"{method} {each.path}" for each in routes for method in each.methods or () if method not in ("GET", "HEAD")
    }
    there |= {*commands_of(typer.main.get_command(app), "perdure"), *(f"signal {kind}" for kind in COMMANDS)}
    assert there == {door.name for door in DOORS} | {name for names in WALLS.values() for name in names}
