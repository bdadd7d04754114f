"""`apply` makes each effect of the list once, and no other."""

import asyncio
import json
import subprocess

import pytest
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from perdure import Agent, NotDelivered, OutcomeUnknown, PerdureError, ToolError, WaitFor, serve, tool
from perdure.testing import call
from tests.helpers import ROOT, finished, handle, histories, ledger, pay, waiting_for
from tests.rehearsal.shop import rehearse, stand_in, states

LOOK = call("price", item="lamp") + call("price", item="desk")
BUY = call("buy", item="lamp", cents=4500) + call("buy", item="desk", cents=9000)
BOUGHT = [("lamp", 4500), ("desk", 9000)]


def book(request):
    return call("book", receipt=stand_in(request, "number"), memo=f"See {stand_in(request, 'link')}.")


@pytest.fixture
async def bought(stack, shop):
    await stack.serve(tools=shop.tools)
    return await rehearse(stack, LOOK, BUY)


async def test_it_asks_no_model_and_no_approval_and_a_second_one_repeats_nothing(stack, shop, bought):
    requests = len(stack.model.requests)
    done = await bought.apply(who="ada")
    assert (done.exit_code, states(done)) == (0, {"2.1": "happened", "2.2": "happened"})
    assert (await bought.apply()).exit_code == 0
    assert shop.done == BOUGHT
    assert len(stack.model.requests) == requests
    assert (await stack.client.run(done.application).status()).applies == bought.id


async def test_two_at_once_make_each_effect_once(stack):
    await stack.serve(tools=[pay])
    run = await rehearse(stack, call("pay", cents=1) + call("pay", cents=2))
    assert [each.exit_code for each in await asyncio.gather(run.apply(), run.apply(), run.apply())] == [0, 0, 0]
    assert ledger(stack) == ["1", "2"]


async def test_a_changed_price_refuses_all_of_it_and_shows_the_difference(shop, bought):
    shop.prices["desk"] = 9900
    with pytest.raises(NotDelivered, match=r'(?s)buy \(2\.2\) uses 9000.*\n  - "cents": 9000.*\n  \+ "cents": 9900'):
        await bought.apply()
    assert shop.done == []
    assert (await bought.apply(skip=["2.2"])).exit_code == 0
    assert shop.done == BOUGHT[:1]


async def test_what_was_skipped_stays_so_until_it_is_asked_for(shop, bought):
    await bought.apply(skip=["2.1"])
    assert states(await bought.apply()) == {"2.1": "skipped", "2.2": "happened"}
    await bought.apply(also=["2.1"])
    assert shop.done == BOUGHT[::-1]


async def test_a_wrong_name_to_skip_applies_nothing(shop, bought):
    with pytest.raises(PerdureError, match=r"There are: 2\.1, 2\.2"):
        await bought.apply(skip=["2.3"])
    assert shop.done == []


async def test_it_stops_at_the_first_failure_and_a_second_one_goes_on(shop, bought):
    shop.faults["lamp"] = ToolError("The till is closed.")
    stopped = await bought.apply()
    assert (stopped.exit_code, states(stopped)) == (1, {"2.1": "failed", "2.2": "open"})
    assert "The till is closed." in stopped.stopped[bought.id]
    assert (await bought.apply()).exit_code == 0
    assert shop.done == BOUGHT


async def test_a_second_one_looks_at_the_prices_again(shop, bought):
    shop.faults["desk"] = ToolError("The till is closed.")
    await bought.apply()
    shop.prices["desk"] = 1
    with pytest.raises(NotDelivered, match="9000"):
        await bought.apply()


async def test_a_call_that_may_have_happened_is_not_made_again_unasked(stack):
    @tool
    def send(text: str) -> str:
        sent.append(text)
        raise TimeoutError

    sent = []
    await stack.serve(tools=[send], guard={"on_unknown_effect": "tell_model"})
    run = await rehearse(stack, call("send", text="Hello"))
    assert states(await run.apply()) == {"1.1": "unknown"}
    again = await run.apply()
    assert (again.exit_code, sent) == (3, ["Hello"])
    assert "may have taken effect" in again.waiting[run.id]


async def test_a_key_that_a_real_run_has_used_holds(stack, shop, bought):
    stack.model.replies(call("buy", item="lamp", cents=4500), "Done.")
    await stack.run()
    assert states(await bought.apply()) == {"2.1": "duplicate", "2.2": "happened"}
    assert shop.done == BOUGHT


async def test_real_results_take_the_place_of_placeholders_in_calls_and_files(stack, shop):
    def write(request):
        return call(
            "write_file", path=f"log-{stand_in(request, 'number')}", content=f"Receipt {stand_in(request, 'number')}\n"
        )

    await stack.serve(tools=[*shop.tools, "files"])

    def edit(request):
        return call("edit_file", path=f"log-{stand_in(request, 'number')}", old="Receipt", new="No.")

    run = await rehearse(stack, call("buy", item="lamp", cents=1), book, write, edit)
    with pytest.raises(NotDelivered, match=r"book \(2\.1\) builds on 1\.1"):
        await run.apply(skip=["1.1"])
    assert (await run.apply()).exit_code == 0
    assert shop.done == [("lamp", 1), (701, "See r/lamp.")]
    assert (stack.folder / "log-701").read_text() == "No. 701\n"


@pytest.mark.parametrize("reason", ["the account is frozen", True])
async def test_a_reason_that_the_list_did_not_show_asks_a_person(stack, reason):
    @tool(approval=lambda **_: is_frozen and reason)
    def wire(cents: int) -> None: ...

    is_frozen = False
    await stack.serve(tools=[wire])
    run = await rehearse(stack, call("wire", cents=1))
    is_frozen = True
    waiting = await run.apply()
    assert "wire needs approval" in waiting.waiting[run.id]
    await stack.client.run(waiting.application).approve()
    assert states(await run.apply()) == {"1.1": "happened"}


async def test_files_are_carried_over_in_their_turn_and_can_be_undone(stack):
    @tool
    def mail(context, path: str) -> None:
        mailed.append((context.workspace / path).read_text())

    mailed = []
    await stack.serve(tools=[mail, "files"])
    write = call("write_file", path="out/report", content="first")
    run = await rehearse(
        stack, write, call("mail", path="out/report"), call("write_file", path="out/report", content="second")
    )
    for skip in (["1.1", "3.1"], ["1.1", "2.1"]):
        with pytest.raises(NotDelivered, match=r"builds on 1\.1"):
            await run.apply(skip=skip)
    done = await run.apply()
    assert (mailed, (stack.folder / "out/report").read_text()) == (["first"], "second")
    await stack.client.run(done.application).undo(0)
    assert not (stack.folder / "out").exists()


async def test_a_file_that_a_person_has_changed_since_refuses_it_and_stays(stack, shop):
    (notes := stack.folder / "notes").write_text("one\n")
    await stack.serve(tools=[*shop.tools, "files"])
    run = await rehearse(
        stack, call("buy", item="lamp", cents=1), call("edit_file", path="notes", old="one", new="two")
    )
    notes.write_text("one, and mine\n")
    with pytest.raises(NotDelivered, match=r"notes is not as edit_file \(2\.1\) found it"):
        await run.apply()
    assert (shop.done, notes.read_text()) == ([], "one, and mine\n")


@pytest.mark.parametrize("read", [call("read_file", path="prices.csv"), call("terminal", command="cat prices.csv")])
async def test_a_price_that_changed_in_a_file_refuses_it(stack, shop, read, bubblewrap):
    (prices := stack.folder / "prices.csv").write_text("item,price\nlamp,45.00\ndesk,90.00\n")
    await stack.serve(tools=[*shop.tools, "files", "terminal"])
    run = await rehearse(stack, read, call("buy", item="lamp", cents=4500))
    prices.write_text("item,price\nlamp,46.00\ndesk,90.00\n")
    with pytest.raises(NotDelivered, match=r"lamp,46\.00"):
        await run.apply()
    prices.write_text("item,price\nsofa,1.00\nlamp,45.00\ndesk,95.00\n")
    assert (await run.apply()).exit_code == 0


async def test_a_command_is_not_run_again(stack, bubblewrap):
    await stack.serve()
    run = await rehearse(stack, call("terminal", command="echo $RANDOM$RANDOM | tee number; chmod +x number"))
    await run.apply()
    assert (stack.folder / "number").read_text().strip() == stack.model.requests[-1].results[0]
    assert (stack.folder / "number").stat().st_mode & 0o100


async def test_a_change_to_the_agents_own_file_still_asks(stack):
    await stack.serve(stack.write_agent('tools = ["files"]'))
    run = await rehearse(stack, call("edit_file", path="agent.toml", old='"files"', new='"terminal"'))
    assert "can decide what agents may do" in (await run.apply()).waiting[run.id]


async def test_a_specialists_calls_are_made_by_that_specialist(stack, shop):
    def script(request):
        if "buy" in request.tools:
            return [call("price", item="lamp"), call("buy", item="lamp", cents=4500), "Done."][request.turn]
        return [call("delegate_task", task="Buy", agent="buyer"), call("pay", cents=1), "Done."][request.turn]

    stack.model.script = script
    await stack.serve(tools=[pay], delegate={"agents": [Agent(name="buyer", tools=shop.tools, folder=stack.folder)]})
    await finished(run := await stack.submit(rehearse=True))
    shop.prices["lamp"] = 1
    with pytest.raises(NotDelivered, match="4500"):
        await run.apply()
    shop.prices["lamp"] = 4500
    assert states(await run.apply()) == {f"{run.id}.1.1:2.1": "happened", "2.1": "happened"}
    assert (shop.done, ledger(stack)) == (BOUGHT[:1], ["1"])


async def test_what_a_fork_shares_with_its_original_is_applied_once_and_the_rest_asks(stack):
    await stack.serve(tools=[pay])
    run = await rehearse(stack, call("pay", cents=1), call("pay", cents=2))
    stack.model.replies("", call("pay", cents=3), "Done.")
    await finished(fork := (await run.fork(1)).run)
    await run.apply()
    waiting = await fork.apply()
    assert "another fork" in waiting.waiting[fork.id]
    await stack.client.run(waiting.application).approve()
    await fork.apply()
    assert ledger(stack) == ["1", "2", "3"]


async def test_a_list_that_has_grown_since_it_was_shown_is_refused(stack):
    await stack.serve(tools=[pay])
    run = await rehearse(stack, call("pay", cents=1), "Done.", call("pay", cents=2))
    shown = await stack.client.rehearsal(run.id)
    await run.send("More")
    await finished(run)
    with pytest.raises(NotDelivered, match="changed since it was shown"):
        await run.apply(seen=shown.seen)


async def test_only_a_completed_rehearsal_can_be_applied(stack):
    stack.model.replies(call("pay", cents=1), call("ask_user", question="More?"))
    await stack.serve(tools=[pay, "ask"])
    await waiting_for(run := await stack.submit(rehearse=True), "question")
    with pytest.raises(NotDelivered, match="is waiting"):
        await run.apply()
    await waiting_for(real := await stack.submit(), "question")
    with pytest.raises(NotDelivered, match="no rehearsal"):
        await real.apply()


async def test_a_crash_in_an_effect_waits_for_a_person_and_so_does_a_terminated_application(stack):
    stack.write_agent(
        'tools = ["tools.py"]\ntiming.heartbeat = 1',
        f"import sys; sys.path.append({str(ROOT)!r}); from tests.helpers import pay",
    )
    worker = await stack.start_worker(kill_during="pay")
    run = await rehearse(stack, call("pay", cents=1), call("pay", cents=2))
    applying = asyncio.create_task(run.apply())
    await worker.exited()
    await stack.start_worker()
    application = stack.client.run((await applying).application)
    await (await handle(stack, application.id)).terminate()
    assert "It is not known whether pay took effect" in (await run.apply()).waiting[run.id]
    await application.resolve(happened="paid")
    assert ((await run.apply()).exit_code, ledger(stack)) == (0, ["1", "2"])


async def test_a_batch_is_applied_but_for_the_rows_that_are_refused_or_skipped(stack, shop):
    def script(request):
        item = request.messages[1]["content"]
        return [call("price", item=item), call("buy", item=item, cents=shop.prices[item]), "Done."][request.turn]

    shop.prices |= {"sofa": 7, "rug": 8}
    (stack.folder / "items.csv").write_text("item\n" + "\n".join(shop.prices))
    stack.model.script = script
    await stack.serve(tools=shop.tools)
    await stack.client.batches.start(
        stack.folder / "items.csv", "{item}", id=stack.name, agent=stack.name, rehearse=True
    )
    await stack.client.batches.wait(stack.name)
    shop.prices["desk"] = 1
    done = await stack.command("apply", stack.name, "--skip", f"{stack.name}-3", "--yes", "--json")
    assert (done.returncode, list(json.loads(done.stdout)["refused"])) == (2, [f"{stack.name}-2"])
    assert shop.done == [("lamp", 4500), ("rug", 8)]
    assert (await stack.client.batches.get(stack.name)).counts == {"completed": 4}


async def test_the_command_shows_the_list_asks_first_and_hosts_what_perdure_run_began(stack):
    stack.write_agent(
        'tools = ["tools.py"]', f"import sys; sys.path.append({str(ROOT)!r}); from tests.helpers import pay"
    )
    stack.model.replies(call("pay", cents=5), "Done.")
    assert (await stack.command("run", "Pay", "--rehearse", "--id", stack.name)).returncode == 0
    unasked = await stack.command("apply", stack.name)
    assert (unasked.returncode, ledger(stack)) == (2, [])
    assert '1.1 pay {"cents": 5}' in unasked.stderr
    assert ((await stack.command("apply", stack.name, "--yes")).returncode, ledger(stack)) == (0, ["5"])


async def test_what_is_skipped_in_a_row_that_is_not_reached_stays_so(stack, shop):
    (stack.folder / "items.csv").write_text("item\nlamp\ndesk\n")
    stack.model.script = lambda request: (
        "Done." if request.turn else call("buy", item=request.messages[1]["content"], cents=1)
    )
    await stack.serve(tools=shop.tools)
    await stack.client.batches.start(
        stack.folder / "items.csv", "{item}", id=stack.name, agent=stack.name, rehearse=True
    )
    await stack.client.batches.wait(stack.name)
    shop.faults["lamp"] = ToolError("The till is closed.")
    assert (await stack.client.apply(stack.name, skip=[f"{stack.name}-2"])).exit_code == 1
    assert (await stack.client.apply(stack.name)).exit_code == 0
    assert shop.done == [("lamp", 1)]


async def test_a_row_that_did_not_complete_is_refused_unless_it_is_skipped(stack):
    (stack.folder / "rows.csv").write_text("cents\n1\n2\n")
    stack.model.replies(call("pay", cents=1), lambda request: "Done." * (request.messages[1]["content"] == "1"))
    await stack.serve(tools=[pay])
    await stack.client.batches.start(
        stack.folder / "rows.csv", "{cents}", id=stack.name, agent=stack.name, rehearse=True
    )
    await stack.client.batches.wait(stack.name)
    assert list((await stack.client.apply(stack.name)).refused) == [f"{stack.name}-2"]
    assert ((await stack.client.apply(stack.name, skip=f"{stack.name}-2")).exit_code, ledger(stack)) == (0, ["1"])


async def test_a_command_that_fails_stops_it_and_is_not_run_again_unasked(stack):
    await stack.serve(tools=[pay, "terminal"], guard={"sandbox": False})
    run = await rehearse(stack, call("terminal", command="echo ran >> ledger; exit 3"), call("pay", cents=1))
    assert stack.model.requests[1].results[0].startswith("pending-")
    assert "exit code 3" in (await run.apply()).stopped[run.id]
    assert ((await run.apply()).exit_code, ledger(stack)) == (3, ["ran"])


async def test_it_looks_at_the_prices_again_after_it_has_waited_for_a_person(stack, shop, bought):
    shop.faults["lamp"] = OutcomeUnknown()
    application = stack.client.run((await bought.apply()).application)
    shop.prices["desk"] = 1
    await application.resolve(happened="Bought.")
    assert ((await finished(application)).status, shop.done) == ("blocked", [])


async def test_only_a_read_of_the_very_file_that_it_wrote_goes_unchecked(stack, shop):
    @tool(effect="read")
    def total(context) -> str:
        return (context.workspace / "prices.csv").read_text()

    (stack.folder / "docs").mkdir()
    (prices := stack.folder / "docs/prices.csv").write_text("lamp,4500")
    await stack.serve(tools=[*shop.tools, total, "files"])
    reads = call("read_file", path="docs/prices.csv") + call("read_file", path="./prices.csv") + call("total")
    run = await rehearse(stack, call("write_file", path="prices.csv", content="desk,9000"), reads, BUY)
    prices.write_text("lamp,9900")
    with pytest.raises(NotDelivered, match="9900"):
        await run.apply()
    prices.write_text("lamp,4500")
    assert (await run.apply()).exit_code == 0


async def test_the_workspaces_own_path_works_in_the_copy_and_the_copys_is_not_applied(stack, bubblewrap):
    (stack.folder / "old").write_text("old")
    (stack.folder / "link").symlink_to(stack.folder / "old")
    await stack.serve()
    writes = call("write_file", path=f"{stack.folder}/new", content="new") + call(
        "write_file", path="link", content="mine"
    )
    run = await rehearse(stack, writes, call("terminal", command="ln -s $PWD/new made; readlink link > where"))
    assert (stack.folder / "old").read_text() == "old"
    assert (await run.apply()).exit_code == 0
    texts = [(stack.folder / name).read_text() for name in ("made", "old", "where")]
    assert texts == ["new", "mine", f"{stack.folder}/old\n"]


async def test_git_gets_the_index_and_the_commit_of_a_real_run_or_the_list_says_what_it_misses(stack, bubblewrap):
    def git(command):
        return subprocess.run(
            ["bash", "-ec", command], cwd=stack.folder, check=True, capture_output=True, text=True
        ).stdout

    git("git init -q; git config user.name A; git config user.email a@example.com; mkdir build")
    git("echo build > .gitignore; echo 'git tag v1' > tag.sh; touch old build/a; git add -A; git commit -qm First")
    await stack.serve()
    commands = ("sh tag.sh", "rm -rf build", "git mv old new", "git commit -qm Moved")
    done = await (await rehearse(stack, *(call("terminal", command=each) for each in commands))).apply()
    assert (git("git status --short"), git("git log -1 --format=%s")) == ("", "Moved\n")
    assert done.notes[:2] == [
        "1.1 terminal: What it committed or tagged is not applied.",
        "2.1 terminal: No snapshot holds what it did to build, so that is not applied.",
    ]


@pytest.fixture
async def asking(stack, shop, bought):
    """An application whose first effect waits for a reason that has come up since."""
    stack.client.backend.store.claims.note_forgotten("other", (await stack.client.backend.row(bought.id)).family, 0)
    return stack.client.run((await bought.apply(skip=["2.2"])).application)


async def test_a_call_that_a_person_approves_is_checked_again_first(shop, asking):
    shop.prices["lamp"] = 1
    await asking.approve()
    assert ((await finished(asking)).status, shop.done) == ("blocked", [])


async def test_an_edited_call_is_listed_as_it_ran_and_its_approver_is_who_edited_it(stack, shop, bought, asking):
    await asking.approve(arguments={"item": "lamp", "cents": 7}, who="bob")
    await finished(asking)
    assert shop.done == [("lamp", 7)]
    assert (await stack.client.rehearsal(bought.id)).effects[0].arguments["cents"] == 7
    assert [(each.outcome, each.approver) for each in await asking.effects()] == [("happened", "bob")]


async def test_an_effect_after_an_event_that_the_rehearsal_did_not_have_asks(stack):
    @tool(effect="read")
    def build() -> dict:
        raise WaitFor("build")

    await stack.serve(tools=[build, pay])
    run = await rehearse(stack, call("build"), call("pay", cents=1))
    await stack.client.event("build", {"passed": False})
    assert '{"passed": false}' in (await run.apply()).waiting[run.id]


async def test_a_temporal_reset_of_an_application_repeats_nothing(stack, shop):
    await stack.serve(tools=[shop.price, pay])
    run = await rehearse(stack, call("price", item="lamp"), call("pay", cents=4500))
    shop.prices["lamp"] = 1
    application = (await stack.client.apply(run.id)).application
    [first] = await histories(stack, application)
    shop.prices["lamp"] = 4500
    await run.apply()
    temporal = (await stack.client.backend.connection()).client
    execution = {"workflow_id": application, "run_id": first.run_id}
    task = next(each.event_id for each in first.events if each.HasField("workflow_task_completed_event_attributes"))
    reset = ResetWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=execution,
        workflow_task_finish_event_id=task,
        request_id=stack.name,
    )
    await temporal.workflow_service.reset_workflow_execution(reset)
    await (await handle(stack, application)).result()
    assert (ledger(stack), states(await stack.client.rehearsal(run.id))) == (["4500"], {"2.1": "duplicate"})


async def test_a_specialist_that_has_gone_refuses_only_its_own_effects(stack, shop):
    def script(request):
        if "buy" in request.tools:
            return [call("price", item="lamp"), call("buy", item="lamp", cents=4500), "Done."][request.turn]
        return [call("delegate_task", task="Buy", agent="buyer"), call("pay", cents=1), "Done."][request.turn]

    stack.model.script = script
    lead = {"name": stack.name, "tools": [pay], "folder": stack.folder}
    async with serve(Agent(**lead, delegate={"agents": [Agent(name="buyer", tools=shop.tools, folder=stack.folder)]})):
        await finished(run := await stack.submit("Pay 1", rehearse=True))
    await stack.serve(tools=[pay])
    with pytest.raises(NotDelivered, match="no longer has the specialist"):
        await run.apply()
    assert ((await run.apply(skip=[f"{run.id}.1.1"])).exit_code, ledger(stack)) == (0, ["1"])


async def test_a_refusal_shows_no_secret_and_takes_any_json(stack):
    @tool(effect="read")
    def look() -> str:
        return results.pop(0)

    @tool
    def use(token: str) -> None: ...

    token = "AKIA" + "IOSFODNN7EXAMPLQ"
    results = [f'{{"token": "{token}"}}', '{"token": "\\ud800"}', "[" * 900 + "]" * 900]
    await stack.serve(tools=[look, use])
    run = await rehearse(stack, call("look"), call("use", token=token))
    for _ in range(2):
        assert token.lower() not in (await stack.client.apply(run.id)).refused[run.id].lower()


async def test_what_another_person_skips_while_a_batch_is_applied_stays_so(stack):
    @tool
    async def pay(cents: int) -> None:
        paid.append(cents)
        await stack.client.apply(f"{stack.name}-2", skip="1.1")

    paid = []
    (stack.folder / "rows.csv").write_text("cents\n1\n2\n")
    stack.model.replies(lambda request: call("pay", cents=int(request.messages[1]["content"])), "Done.")
    await stack.serve(tools=[pay])
    await stack.client.batches.start(
        stack.folder / "rows.csv", "{cents}", id=stack.name, agent=stack.name, rehearse=True
    )
    await stack.client.batches.wait(stack.name)
    assert ((await stack.client.apply(stack.name)).exit_code, paid) == (1, [1])


async def test_a_search_that_also_found_its_own_writing_is_checked_for_the_rest(stack, shop):
    (prices := stack.folder / "prices.csv").write_text("lamp,4500")
    await stack.serve(tools=[*shop.tools, "files"])
    write, search = call("write_file", path="list", content="lamp"), call("search_files", pattern="lamp")
    run = await rehearse(stack, write, search, call("buy", item="lamp", cents=4500))
    prices.write_text("lamp,9900")
    with pytest.raises(NotDelivered, match="9900"):
        await run.apply()
    prices.write_text("lamp,4500")
    assert (await run.apply()).exit_code == 0
