"""The console's pages and forms, over plain HTTP: all of it works without the script."""

import asyncio
import csv
import io
import json
import re
import threading
from contextlib import asynccontextmanager

import pytest
from PIL import Image as Canvas

from perdure import Image, OutcomeUnknown, tool
from perdure.protocol.activities import Cursor
from perdure.protocol.budget import Usage
from perdure.protocol.transcript import Reply, Result, ToolCall
from perdure.testing import call, error, say, think, until
from perdure.web import console
from tests.helpers import finished, handle, ledger, notes, page, pages, pay, waiting_for

PAYING = {"tools": [pay], "guard": {"approve": ["pay"]}}
MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>"\'><b id="injected">'


@asynccontextmanager
async def signed_in(stack, web, name, **options):
    async with web.visitor() as http:
        await http.post("/sign-in", data={"token": await stack.client.tokens.add(name, **options)})
        yield http


async def awaiting_approval(stack, *replies, **options):
    stack.model.replies(*replies or [say("It is owed.") + call("pay", cents=500)], "Paid.")
    await stack.serve(**PAYING)
    await waiting_for(run := await stack.submit("Pay the bill.", **options), "approval")
    return run


async def test_signing_in_leads_to_the_page_that_was_asked_for_and_never_elsewhere(web, visit):
    async with web.visitor() as http:
        form = await visit("/runs?status=failed", http)
        refused = await form.press("Sign in", token="wrong")
        assert (refused.status, "That token is wrong" in refused.text) == (401, True)
        listed = await refused.press("Sign in", token=web.token)
        assert listed.url.raw_path == b"/runs?status=failed"
        assert (await listed.press("Sign out")).url.path == "/sign-in"
        assert (await visit("/", http)).url.path == "/sign-in"
        for target in ("//other.invalid", "/\\other.invalid", "https://other.invalid", "/\t/other.invalid"):
            assert (await http.post("/sign-in", data={"token": web.token, "next": target})).headers["location"] == "/"


async def test_a_card_says_what_is_asked_and_one_press_approves_it_in_the_persons_name(stack, visit):
    run = await awaiting_approval(stack)
    inbox = await visit("/")
    for shown in ("Pay the bill.", "Needs approval", "It is owed.", "Cents 500"):
        assert shown in inbox.text
    assert "Nothing needs you" in (await inbox.press("Approve")).text
    await finished(run)
    assert ledger(stack) == ["500"]
    assert "ada approved “Pay”" in (await visit(f"/runs/{run.id}")).text


async def test_an_edit_changes_only_what_was_typed(stack, visit):
    @tool(approval=True)
    def mail(to: str, body: str, copies: int, urgent: bool, tags: list[str]) -> str:
        """Send a letter."""
        sent.append((to, body, copies, urgent, tags))
        return "sent"

    sent, body = [], "\nDear \x1b[1m,\r\n  bye\n"
    stack.model.replies(call("mail", to="12", body=body, copies=1, urgent=False, tags=["a"]), "Sent.")
    await stack.serve(tools=[mail])
    await waiting_for(run := await stack.submit(), "approval")
    inbox = await visit("/")
    assert "Urgent No Tags a " in inbox.text
    refused = await inbox.press("Approve", Copies="many")
    assert (refused.status, "“Copies” must be a number" in refused.text) == (422, True)
    await inbox.press("Approve", To="34", Copies="2", Urgent="true")
    await finished(run)
    assert sent == [("34", body, 2, True, ["a"])]


async def test_of_two_who_answer_at_once_one_is_told_who_was_first(stack, web, visit):
    run = await awaiting_approval(stack)
    async with signed_in(stack, web, "bo") as other:
        hers, his = await visit("/"), await visit("/", other)
        answers = await asyncio.gather(hers.press("Approve"), his.press("Deny this", text="Too much"))
        won, lost = sorted(answers, key=lambda each: each.status)
        first = "ada approved this first." if won is answers[0] else "bo denied this first."
        assert (won.status, lost.status, first in lost.text) == (200, 409, True)
        await finished(run)
        assert first in (await his.press("Approve")).text
    assert ledger(stack) == ["500"] * (won is answers[0])


async def test_a_form_that_is_sent_again_counts_once(stack, visit):
    run = await awaiting_approval(stack)
    inbox = await visit("/")
    assert [(await inbox.press("Approve")).status for _ in range(2)] == [200, 200]
    await finished(run)
    shown = await visit(f"/runs/{run.id}")
    for _ in range(2):
        await shown.press("Send", text="Thanks")
    await finished(run)
    assert (await notes(run)).count("message by ada: Thanks") == 1


async def test_an_approval_is_refused_if_the_call_is_not_the_one_that_was_shown(stack, visit):
    run = await awaiting_approval(stack, id=stack.name)
    stale = await visit("/")
    await run.stop()
    await finished(run)
    await run.delete()
    stack.model.replies(call("pay", cents=99_999))
    await waiting_for(await stack.submit("Pay the bill.", id=run.id), "approval")
    refused = await stale.press("Approve")
    assert (refused.status, "has changed since your page showed it" in refused.text) == (409, True)
    assert (await run.status()).needs_person


async def test_every_kind_of_wait_is_answered_from_the_inbox_the_oldest_first(stack, visit):
    @tool
    def book() -> str:
        """Book."""
        raise OutcomeUnknown("No answer.")

    first = {"ask": call("ask_user", question="Which one?"), "book": call("book"), "spend": call("page", number=1)}
    stack.model.script = lambda r: f"Got: {r.results[0]}" if r.turn else first[r.messages[-1]["content"].split()[0]]
    await stack.serve(tools=["ask_user", book, page], budget={"on_exhausted": "wait"})
    runs = []
    for task, reason in (("ask", "question"), ("book", "unknown_effect"), ("spend", "budget")):
        runs.append(await stack.submit(task, steps=1 if task == "spend" else 5))
        await waiting_for(runs[-1], reason)
    inbox = await visit("/")
    assert inbox.root.xpath("//article//h2/a/text()") == ["ask", "book", "spend"]
    assert not re.search(r"perdure \w", inbox.text)
    assert (await inbox.press("Add and go on", steps="1.5")).status == 422
    await inbox.press("Send answer", text="The red one")
    await inbox.press("Settle", outcome="happened", text="Booking 7")
    await inbox.press("Add and go on", steps="3")
    asked, booked, spent = [await finished(run) for run in runs]
    assert "The red one" in asked.answer
    assert "Booking 7" in booked.answer
    assert "ada resumed the run first" in (await inbox.press("Add and go on")).text
    assert (spent.budget["steps"], (await runs[2].status()).budget["steps"]) == (4, 4)


async def test_a_childs_wait_is_one_card_and_is_also_answered_from_its_parents_page(stack, visit):
    def script(request):
        is_child = "Settle it" in request.messages[1]["content"]
        return (
            "Done." if request.turn else call("pay", cents=5) if is_child else call("delegate_task", task="Settle it")
        )

    stack.model.script = script
    await stack.serve(**PAYING | {"tools": [pay, "delegate_task"]})
    await waiting_for(run := await stack.submit(), "approval")
    assert (await visit("/")).root.xpath("//article//h2/a/text()") == ["Settle it"]
    await run.takeover()
    assert (await visit("/")).root.xpath("//article//h2/a/text()") == ["Do the task."]
    await run.resume()
    await waiting_for(run, "approval")
    await (await visit(f"/runs/{run.id}")).press("Approve")
    await finished(run)
    assert ledger(stack) == ["5"]


async def test_a_person_takes_over_runs_a_tool_stops_resumes_and_forks(stack, visit):
    stack.model.replies(call("page", number=1), say("Hm").held(go := threading.Event()))
    await stack.serve(tools=[page, pay])
    run = await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    assert "Under way" in (await visit("/")).text
    held = await (await visit(f"/runs/{run.id}")).press("Take over the run")
    ran = await held.press("Run it now", nth=1, Cents="70")
    assert (ledger(stack), "by ada" in ran.text, "paid 70" in ran.text) == (["70"], True, True)
    await ran.press("Stop the run", text="Enough")
    await finished(run)
    stopped = await visit(f"/runs/{run.id}")
    assert "ada stopped the run: Enough" in stopped.text
    assert not re.search(r"perdure \w", (await held.press("Stop the run")).text + stopped.text)
    go.set()
    await stopped.press("Resume")
    assert (await finished(run)).answer == "Hm"
    fork = await stopped.press("Start the fork", step="1", text="Be brief")
    await finished(forked := stack.client.run(fork.url.path.removeprefix("/runs/")))
    assert "message by ada: Be brief" in await notes(forked)


async def test_an_edit_shows_its_diff_and_its_changes_can_be_undone(stack, visit):
    (file := stack.folder / "a b.txt").write_text("-- old\nsame\n")
    stack.model.replies(call("edit_file", path=file.name, old="-- old", new="++ b/new"), "Edited.")
    await stack.serve(tools=["files"], guard={"approve": ["edit_file"]})
    await waiting_for(run := await stack.submit(), "approval")

    def lines(shown):
        return [(line.get("class"), line.text) for line in shown.root.xpath("//*[@class='diff']/div")]

    expected = [("file", file.name), ("deleted", "--- old"), ("added", "+++ b/new"), ("same", " same")]
    inbox = await visit("/")
    assert lines(inbox) == expected
    await inbox.press("Approve")
    await finished(run)
    files = await visit(f"/runs/{run.id}/files")
    assert lines(files) == [expected[0], ("remark", "Modified"), *expected[1:]]
    assert "The files were put back." in (await files.press("Put the files back")).text
    assert file.read_text() == "-- old\nsame\n"


async def test_an_image_is_served_and_no_other_object(stack, web, visit):
    @tool(effect="read")
    def draw() -> Image:
        """Draw."""
        Canvas.new("RGB", (30, 20), "red").save(file := io.BytesIO(), "PNG")
        return Image(file.getvalue())

    stack.model.replies(call("draw"), "Drawn.")
    await stack.serve(tools=[draw], model={"images": True})
    await finished(run := await stack.submit())
    (source,) = (await visit(f"/runs/{run.id}")).root.xpath("//main//img/@src")
    assert Canvas.open(io.BytesIO((await web.http.get(source)).content)).size == (30, 20)
    assert (await web.http.get(f"/runs/{run.id}/images/{(await run.story()).head}")).status_code == 404


async def test_a_long_run_opens_at_its_end_without_reading_the_rest(stack, visit, monkeypatch):
    stack.model.script = pages(1)
    await stack.serve(tools=[page])
    await finished(run := await stack.submit())
    store, row = stack.client.backend.store, await stack.client.backend.row(run.id)
    transcripts, head = store.objects.transcripts(row.family), row.head

    def lengthen(db):
        nonlocal head
        for step in range(3, 3001):
            reply = Reply(step=step, text=f"Reply {step}.", calls=[ToolCall(id=f"{step}.1", tool="page")])
            head = transcripts.append(head, [reply, Result(step=step, call=f"{step}.1", text="ok")], db)

    store.database.write(lengthen)
    store.runs.advance(Cursor(uid=row.uid, head=head, step=3000, order=row.order + 1, spent=Usage(steps=3000)))
    reads, get = [], store.objects.get
    monkeypatch.setattr(store.objects, "get", lambda *given: reads.append(1) or get(*given))
    latest = await visit(f"/runs/{run.id}")
    assert len(reads) < 50
    assert re.findall(r"Reply (\d+)", latest.text) == [str(step) for step in range(2976, 3001)]
    earlier = await visit(f"/runs/{run.id}" + latest.root.xpath("//a[.='Earlier steps']/@href")[0])
    assert re.findall(r"Reply (\d+)", earlier.text) == [str(step) for step in range(2951, 2976)]
    assert "Steps 1 to 3,000" in (await visit(f"/runs/{run.id}/usage")).text
    assert "page 1" in (await visit(f"/runs/{run.id}/steps/1")).text
    assert "Do the task." in (await visit(f"/runs/{run.id}/steps/0")).root.find_class("message")[0].text_content()
    assert (await visit(f"/runs/{run.id}/steps/3001")).status == 404


async def test_a_run_is_started_on_a_served_agent_and_found_again(stack, visit):
    assert "No worker is running" in (await visit("/")).text
    assert "No worker is running" in (await visit("/start")).text
    stack.model.replies("Done.")
    await stack.serve(model={"price": {"input": 1000, "output": 1000}})
    assert "No worker is running" not in (await visit("/")).text
    form = await visit("/start")
    assert (await form.press("Start", task="Count", agent="other")).status == 422
    started = await form.press("Start", task="Count the LAMPS", steps="7")
    status = await finished(stack.client.run(started.url.path.removeprefix("/runs/")))
    assert status.budget["steps"] == 7
    await stack.run("Something else")
    found = await visit("/runs?q=lamps&status=completed")
    assert [each.text for each in found.root.find_class("row-title")] == ["Count the LAMPS"]
    assert found.root.find_class("total")[0].text == f"${status.usage.usd:.2f}"
    assert "No run matches" in (await visit("/runs?status=failed")).text


async def test_who_may_only_view_is_offered_no_form(stack, web, visit):
    run = await awaiting_approval(stack)
    async with signed_in(stack, web, "bo", read_only=True) as http:
        for path in ("/", "/runs", "/start", f"/runs/{run.id}", f"/runs/{run.id}/files"):
            assert (await visit(path, http)).root.xpath("//form[@method='post']/@action") == ["/sign-out"]


async def test_a_schedule_is_paused_and_triggered(stack, visit):
    await awaiting_approval(stack)
    await stack.client.schedules.add(
        stack.name, "Pay the rent.", agent=stack.name, cron="30 6 * * mon", tz="Asia/Tokyo"
    )
    assert "Every Monday at 06:30 (Asia/Tokyo)" in (await visit("/schedules")).text
    paused = await (await visit(f"/schedules/{stack.name}")).press("Pause")
    assert "Nothing, while it is paused." in paused.text
    assert "Started." in (started := await paused.press("Run now")).text
    assert "was still open" in (await started.press("Run now")).text
    await paused.press("Resume")
    assert not (await stack.client.schedules.get(stack.name)).paused
    await stack.client.schedules.remove(stack.name)


async def test_a_batch_shows_its_progress_gives_its_results_and_is_stopped(stack, web, visit):
    stack.model.script = lambda request: call("pay", cents=5) if "B-2" in request.messages[1]["content"] else "Fine."
    await stack.serve(**PAYING)
    (rows := stack.folder / "rows.csv").write_text("order\nA-1\nB-2\n")
    await stack.client.batches.start(rows, "Check {order}", id=stack.name, agent=stack.name)
    await stack.client.batches.wait(stack.name, 60)
    shown = await visit((await visit("/batches")).root.find_class("row")[0].get("href"))
    for text in ("1 of 2 done", "wait for a person", "Check A-1", "Check B-2"):
        assert text in shown.text
    assert "$0.00" not in shown.text  # The model has no price.
    download = await web.http.get(shown.root.xpath("//a[@download]/@href")[0])
    table = csv.DictReader(io.StringIO(download.content.decode("utf-8-sig")))
    assert [(row["order"], row["answer"]) for row in table] == [("A-1", "Fine."), ("B-2", "")]
    await shown.press("Stop the batch")
    assert (await stack.client.batches.wait(stack.name, 60)).status == "stopped"
    stopped = await visit(shown.url.path)
    assert "ada stopped it." in stopped.text
    assert not re.search(r"perdure \w", stopped.text + (await shown.press("Stop the batch")).text)


async def test_a_run_that_no_worker_opened_shows_its_task_and_why_it_stands_or_has_ended(stack, visit):
    run = await stack.submit(task := "Count the lamps. " * 30 + "Then rest.")
    shown = await visit(f"/runs/{run.id}")
    for text in (task, "Awaits a worker", "No worker is running this agent."):
        assert text in shown.text
    await (await handle(stack, run.id)).terminate()
    assert "In Temporal this run is terminated. A note" in (await visit(f"/runs/{run.id}")).text


async def test_a_fault_of_the_model_is_told_without_a_command(stack, visit):
    stack.model.replies(error(401, f"Bad key {MARKUP}"))
    await stack.serve(timing={"outage": 600})  # During each new try, the run does not wait.
    await waiting_for(run := await stack.submit(), "provider")
    inbox = await visit("/")
    assert "The model does not answer." in inbox.text
    assert inbox.root.xpath("//*[@id='injected']") == []
    assert not re.search(r"perdure \w", inbox.text + (await visit(f"/runs/{run.id}")).text)


@pytest.mark.parametrize(
    "path", ["/runs/none", "/runs/none/files", "/schedules/none", "/batches/none/results", "/runs/%00", "/nothing"]
)
async def test_what_is_not_there_is_a_page_that_says_so(visit, path):
    missing = await visit(path)
    assert (missing.status, missing.root.findtext(".//h1"), "sqlite" in missing.text) == (404, "Not found", False)


async def test_markup_is_text_on_every_page(stack, web, visit):
    @tool(approval=True)
    def echo(values: dict[str, str], text: str) -> str:
        """<script>alert(3)</script>"""
        return text

    hostile = f"{MARKUP} \u202e ![x](http://other.invalid/x.png) [y](javascript:alert(1))\n\n|a|\n|-:|\n|b|"
    stack.model.replies(
        call("update_plan", stages=[{"title": MARKUP}], reason=MARKUP)
        + call("write_file", path="<i>", content=MARKUP)
        + call("<i>"),
        think(MARKUP) + say(hostile) + call("echo", values={MARKUP: MARKUP}, text=MARKUP),
        call("ask_user", question=hostile),
        hostile,
    )
    await stack.serve(tools=[echo, "files", "update_plan", "ask_user"])
    await stack.client.schedules.add(stack.name, MARKUP, agent=stack.name, every="30d")
    await stack.client.triggers.add(stack.name, MARKUP, verify="token", secret_env="HOOK", conversation=MARKUP + "{a}")
    (rows := stack.folder / "rows.jsonl").write_text(json.dumps({"cell": MARKUP}))
    await stack.client.batches.start(rows, MARKUP + "{cell}", id=stack.name, agent="unserved")
    await waiting_for(rehearsal := await stack.submit(MARKUP, rehearse=True), "question")
    await rehearsal.finish(MARKUP)
    await finished(rehearsal)
    run = await stack.submit(MARKUP, labels={"customer": MARKUP}, who=MARKUP)
    own = f"/runs/{run.id}"
    showing = ["/runs", own, *(f"{own}/{part}" for part in ("steps/1", "steps/2", "files", "usage"))]
    showing += [
        f"/{section}{name}" for section in ("schedules", "triggers", "batches") for name in ("", f"/{stack.name}")
    ]
    showing += [f"/rehearsals/{rehearsal.id}", "/effects", f"/effects?tool=write_file&label=customer={MARKUP}"]
    showing += ["/audit", f"/audit?who={MARKUP}"]
    showing += [f"/runs?q={MARKUP}&agent={MARKUP}&label=a={MARKUP}"]
    paths = [*showing, "/", "/start", f"/sign-in?next=/{MARKUP.replace(' ', '')}", f"/runs?since={MARKUP}"]
    visited = [each.partition("?")[0] for each in paths]
    routes = [route for pages in console.PAGES for route in pages.router.routes if "GET" in route.methods]
    not_pages = [route.name for route in routes if not any(map(route.path_regex.match, visited))]
    assert sorted(not_pages) == ["answered", "delivered_file", "download", "download", "image", "results"]

    async def check():
        for path in paths:
            shown = await visit(path)
            assert shown.status == (422 if "since" in path else 200), path
            unsafe = "//body//script | //main//img | //*[@id='injected' or @onerror or @style] | //i | //style"
            assert shown.root.xpath(f"{unsafe} | //a[starts-with(@href, 'javascript')]") == [], path
            assert "\u202e" not in shown.text, path
            assert MARKUP in shown.text or path not in showing, path

    await waiting_for(run, "approval")
    await check()
    await run.approve(who=MARKUP)
    await waiting_for(run, "question")
    await check()
    await run.takeover(who=MARKUP)
    await check()
    await run.resume(MARKUP, who=MARKUP)
    await finished(run)
    await check()
    await stack.client.schedules.remove(stack.name)
