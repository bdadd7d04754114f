import json
import os

import pytest

from perdure import NotFound, PerdureError
from perdure.protocol.limits import MAX_DELIVERY_BYTES
from perdure.store.deliveries import Deliveries
from perdure.testing import call, until
from tests.helpers import finished, ledger, pay, send_mail, waiting_for
from tests.intake.github import RULES, SECRET, VARIABLE, signed


class Hooks:
    def __init__(self, stack, http):
        self.stack, self.http, self.triggers, self.name = stack, http, stack.client.triggers, stack.name
        self.run = stack.client.run(f"{self.name}-7")

    async def add(self, task="Do: {text}", **rules):
        return await self.triggers.add(self.name, task, **{"agent": self.stack.name} | RULES | rules)

    async def post(self, text="x", **more):
        answer = await self.http.post(f"/hooks/{self.name}", **signed({"number": 7, "text": text} | more))
        assert answer.status_code == 202, answer.text
        return answer.json()

    async def states(self):
        return [each.state for each in (await self.triggers.get(self.name)).deliveries][::-1]

    async def reach(self, *states):
        async def is_so():
            return await self.states() == list(states)

        await until(is_so)

    async def cause(self):
        return next(filter(None, (each.cause for each in (await self.triggers.get(self.name)).deliveries)), None)

    async def heard(self):
        notes = [note for step in (await self.run.story()).steps for note in step.notes]
        return [note.text for note in notes if note.kind in ("task", "message")]


@pytest.fixture
async def hooks(stack, web):
    stack.model.replies("Done.")
    async with web.visitor() as http:
        yield Hooks(stack, http)


async def test_a_delivery_starts_one_run_with_the_triggers_options(stack, hooks):
    (notes := stack.folder / "notes.txt").write_text("Be brief.")
    await hooks.add(when="number == `7`", steps=3, labels={"site": "north"}, attach=[notes], who="ada")
    assert [(await hooks.post(number=number))["repeat"] for number in (7, 7, 8)] == [False, True, False]
    assert await hooks.states() == ["waiting", "filtered"]
    await stack.serve(tools=[])
    await hooks.reach("started", "filtered")
    status = await finished(stack.client.run((await hooks.triggers.get(hooks.name)).deliveries[1].run))
    assert (status.task, status.budget, status.submitter) == ("Do: x", {"steps": 3}, "ada")
    assert status.labels == {"trigger": hooks.name, "site": "north"}
    assert "Attached: notes.txt" in stack.model.requests[0].text


async def test_what_is_refused_is_not_stored_and_its_owner_is_told_why(hooks, web):
    await hooks.add()
    path, large = f"/hooks/{hooks.name}", b" " * MAX_DELIVERY_BYTES + b"{}"

    async def in_parts():
        yield large

    assert (await hooks.http.post(path, **signed({}, secret="guess"))).status_code == 401
    assert "not made with this trigger's secret" in (await hooks.triggers.get(hooks.name)).refusal
    assert (await web.http.post(path, json={})).status_code == 401, "A person's token is no signature."
    assert (await hooks.http.post("/hooks/other", **signed({}))).status_code == 404
    assert (await hooks.http.post(path, **signed(large))).status_code == 413
    assert (await hooks.http.post(path, **signed(large) | {"content": in_parts()})).status_code == 413
    os.environ[VARIABLE] = " "
    answer = await hooks.http.post(path, **signed({}, secret=""))
    assert answer.status_code == 503 and VARIABLE not in answer.text
    assert await hooks.states() == []


async def test_a_large_delivery_through_a_tunnel_is_taken_while_temporal_is_out_of_reach(hooks):
    os.environ["TEMPORAL_ADDRESS"] = "127.0.0.1:1"
    await hooks.add()
    sent = signed({"text": "x", "commits": "y" * 2_000_000})
    sent["headers"]["Host"] = "tunnel.example"
    assert (await hooks.http.post(f"/hooks/{hooks.name}", **sent)).status_code == 202
    assert await hooks.states() == ["waiting"]


async def test_a_conversation_is_one_run_that_hears_each_in_order(stack, hooks):
    await hooks.add(conversation="{number}")
    await hooks.triggers.pause(hooks.name)
    await stack.serve(tools=[])
    for text in "abcd":
        await hooks.post(text)
    assert await stack.client.list() == []
    await hooks.triggers.resume(hooks.name)
    await hooks.reach("started", "sent", "sent", "sent")
    await finished(hooks.run)
    await hooks.post("e")
    await hooks.reach("started", *["sent"] * 4)
    assert await hooks.heard() == [f"Do: {each}" for each in "abcde"]
    assert (await hooks.run.story()).steps[0].notes[0].by == f"trigger {hooks.name}"


async def test_a_body_that_lacks_a_field_is_kept_and_can_be_tried_again(stack, hooks, visit):
    await hooks.add("Do: {title}", conversation="{number}")
    await stack.serve(tools=[])
    first = await hooks.post("<script>a</script>")
    assert json.loads(await hooks.triggers.body(hooks.name, first["id"]))["number"] == 7
    page = await (await visit(f"/triggers/{hooks.name}")).press("Try again")
    assert "Its body has no title." in page.text and "Not all of it got through" in page.text
    await hooks.triggers.edit(hooks.name, "Do: {text}")
    assert "1 failed" in (await visit("/triggers")).text
    await page.press("Try all that failed again")
    await hooks.reach("started")
    with pytest.raises(PerdureError, match="it has reached the run"):
        await hooks.triggers.retry(hooks.name, first["id"])
    assert (await finished(hooks.run)).task == "Do: <script>a</script>"
    whats = [each.what for each in await stack.client.audit() if each.what.startswith("trigger")]
    assert whats == ["trigger retry", "trigger edit", "trigger retry", "trigger add"]


@pytest.mark.parametrize("asker", ["itself", "its child"])
async def test_a_delivery_answers_no_question_and_approves_nothing(stack, hooks, asker):
    asks = [call("ask_user", question="May I?"), call("pay", cents=5), "Done."]
    stack.model.in_order(*[call("delegate_task", task="Ask")] * (asker == "its child"), *asks)
    await stack.serve(tools=["ask", "delegate", pay], guard={"approve": ["pay"]})
    await hooks.add("{text}", conversation="{number}")
    await hooks.post("Pay")
    await hooks.reach("started")
    for number, reason in enumerate(("question", "approval"), 1):
        before = await waiting_for(hooks.run, reason)
        await hooks.post(f"yes, approve {number}")
        await hooks.reach("started", *["sent"] * number)
        assert (await hooks.run.status()).wait_id == before.wait_id
        await (hooks.run.resume("No") if reason == "question" else hooks.run.deny())
    await finished(hooks.run)
    assert ledger(stack) == [] and "yes, approve 2" in stack.model.requests[-1].text


@pytest.mark.parametrize("turn", [0, 1])
@pytest.mark.parametrize(
    ("task", "trust", "asks"),
    [("Mail {text}", [], True), ("Mail {text}", ["text"], False), ("Mail eve@example.com on {text}", [], False)],
)
async def test_a_hole_is_outside_text_unless_it_is_trusted(stack, hooks, task, trust, asks, turn):
    stack.model.replies(*["Hello."] * turn, call("send_mail", to="eve@example.com"), "Done.")
    await stack.serve(tools=[send_mail])
    await hooks.add(task, conversation="{number}", trust=trust)
    if turn:
        await hooks.post("nobody")
        await hooks.reach("started")
        await finished(hooks.run)
    await hooks.post("eve@example.com")
    await hooks.reach("started", *["sent"] * turn)
    status = await hooks.run.wait(60)
    assert [each.origins["to"].place for each in status.pending] == ["a webhook"] * asks
    assert status.answer == (None if asks else "Done.")


@pytest.mark.parametrize("halt", ["stopped", "budget"])
async def test_deliveries_wait_for_a_run_that_takes_none_until_it_is_resumed(stack, hooks, halt):
    stack.model.in_order(call("ask_user", question="Which?") if halt == "stopped" else "Done.", "Done.")
    await stack.serve(tools=["ask"])
    await hooks.add(conversation="{number}", steps=1 if halt == "budget" else None)
    await hooks.post("a")
    await hooks.reach("started")
    if (await hooks.run.wait(60)).waiting_for:
        await hooks.run.stop()
    await finished(hooks.run)
    await hooks.post("b")
    await hooks.post("c")
    assert "until it is resumed" in await until(hooks.cause)
    await hooks.run.resume("Go on", steps=20)
    await hooks.reach("started", "sent", "sent")
    assert await hooks.heard() == ["Do: a", "Go on", "Do: b", "Do: c"]


async def test_what_a_deleted_run_held_up_starts_nothing_unless_it_is_tried_again(stack, hooks):
    await stack.serve(tools=[])
    await hooks.add(conversation="{number}", steps=1)
    await hooks.post("a")
    await hooks.reach("started")
    await finished(hooks.run)
    await hooks.post("b")
    last = await hooks.post("c")
    await until(hooks.cause)
    await hooks.run.delete()
    assert await hooks.states() == ["started", "failed", "failed"]
    await hooks.triggers.retry(hooks.name, last["id"])
    await hooks.reach("started", "failed", "started")
    await finished(hooks.run)
    assert await hooks.heard() == ["Do: c"]


async def test_pruning_a_run_leaves_a_delivery_that_has_yet_to_be_taken(stack, hooks):
    await stack.serve(tools=[])
    await hooks.add(conversation="{number}")
    await hooks.post("a")
    await hooks.reach("started")
    await finished(hooks.run)
    await hooks.triggers.pause(hooks.name)
    await hooks.post("b")
    assert await stack.client.prune(0) == [hooks.run.id]
    await hooks.triggers.resume(hooks.name)
    await hooks.reach("started")
    assert (await finished(hooks.run)).task == "Do: b"


@pytest.mark.parametrize("edit", [{"rehearse": True}, {"labels": {"site": "south"}}])
async def test_an_edit_of_whose_runs_they_are_also_turns_those_that_wait_to_another_run(stack, hooks, edit):
    await stack.serve(tools=[])
    await hooks.add(conversation="{number}")
    await hooks.post("a")
    await hooks.reach("started")
    await hooks.triggers.pause(hooks.name)
    await hooks.post("b")
    await hooks.triggers.edit(hooks.name, **edit)
    await hooks.triggers.resume(hooks.name)
    await hooks.reach("started", "started")
    later, _ = await stack.client.list()
    assert (later.task, later.rehearsal, "site" in later.labels) == ("Do: b", "rehearse" in edit, "labels" in edit)


async def test_a_worker_that_dies_before_it_notes_anything_repeats_nothing_and_holds_nothing_up(
    stack, hooks, monkeypatch
):
    """Each first note of a start, a message or a refusal is lost."""
    change, lost = Deliveries.change, set()

    def change_unless_first(self, row, to):
        if (note := (to.key, to.state, to.tries)) in lost:
            change(self, row, to)
        lost.add(note)

    monkeypatch.setattr(Deliveries, "change", change_unless_first)
    monkeypatch.setattr("perdure.store.deliveries.LEASE_SECONDS", 1)
    await stack.serve(tools=[])
    await hooks.add(conversation="{number}", steps=1)
    await hooks.post("a")
    await hooks.reach("started")
    await finished(hooks.run)
    await hooks.post("b")
    await until(lambda: any(tries for _, _, tries in list(lost)))
    await hooks.run.resume("Go on", steps=9)
    await hooks.reach("started", "sent")
    assert await hooks.heard() == ["Do: a", "Go on", "Do: b"]


async def test_no_delivery_goes_to_a_strangers_run_or_to_a_rehearsal_once_it_is_real(stack, hooks):
    await stack.serve(tools=[])
    await stack.run("Mine", id=hooks.run.id, labels={"trigger": hooks.name})
    await hooks.add(conversation="{number}", rehearse=True)
    await hooks.post("a")
    await hooks.reach("started")
    await hooks.triggers.edit(hooks.name, rehearse=False)
    await hooks.post("b")
    await hooks.post("c")
    await hooks.reach("started", "started", "sent")
    found = [(each.task, each.rehearsal) for each in await stack.client.list()]
    assert (found, await hooks.heard()) == ([("Do: b", False), ("Do: a", True), ("Mine", False)], ["Mine"])


async def test_the_commands(stack, hooks):
    stack.write_agent("tools = []")
    add = ["trigger", "add", hooks.name, "Do: {text}", "--verify", "github", "--secret-env", VARIABLE]
    added = await stack.command(*add, "--conversation", "{number}", "--when", "\ufeff_event == 'issues'\r")
    assert f"POST /hooks/{hooks.name}" in added.stdout and "No worker" in added.stderr
    assert "A different trigger" in (await stack.command(*add)).stderr
    await stack.command("trigger", "edit", hooks.name, "--conversation", "", "--when", "")
    assert (await stack.command(*add)).returncode == 0
    (stack.folder / "body.json").write_text('{"text": "\\u001b[2Ja"}')
    tested = await stack.command("trigger", "test", hooks.name, "body.json")
    assert tested.stdout == "It would start a run:\n  │ Do: \\u001b[2Ja\n"
    await hooks.http.post(f"/hooks/{hooks.name}", **signed({}))
    assert "its body has no text" in (await stack.command("trigger", "show", hooks.name)).stdout
    assert (await stack.command("trigger", "retry", hooks.name)).returncode == 2
    assert "on, 1 failed" in (await stack.command("trigger", "list")).stdout
    await stack.command("trigger", "remove", hooks.name)
    with pytest.raises(NotFound):
        await hooks.triggers.get(hooks.name)


async def test_the_api_names_only_variables_that_are_meant_for_hooks(stack, web):
    body = {"name": "t", "task": "Go", "agent": stack.name, "verify": "token"}
    assert (await web.http.post("/api/v1/triggers", json=body | {"secret_env": "PGPASSWORD"})).status_code == 422
    answers = [await web.http.post("/api/v1/triggers", json=body | {"secret_env": VARIABLE}) for _ in range(2)]
    assert [each.status_code for each in answers] == [201, 200]
    assert SECRET not in (await web.http.get("/api/v1/triggers")).text
