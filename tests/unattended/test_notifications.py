import logging
import os
import re
import threading
from datetime import timedelta

import pytest
from standardwebhooks import Webhook
from temporalio.client import WorkflowFailureError

from perdure import Agent, PerdureError
from perdure.agent.notify import NotifySettings
from perdure.engine.notifications.targets import open_target
from perdure.protocol.captions import plain_chat
from perdure.protocol.notices import NOTIFICATION, notice_of
from perdure.protocol.status import RunStatus
from perdure.protocol.waits import Pending
from perdure.testing import call, until
from tests.helpers import DIMS_THE_LAMP, finished, handle, is_forgotten, notes, pay, waiting_for
from tests.unattended.receiver import SECRET

PAYS = {"tools": [pay], "guard": {"approve": ["pay"]}}


async def notices(stack, run_id):
    """The workflows of the run's notices."""
    events = (await (await handle(stack, run_id)).fetch_history()).events
    begun = [event.start_child_workflow_execution_initiated_event_attributes for event in events]
    return [await handle(stack, each.workflow_id) for each in begun if each.workflow_type.name == NOTIFICATION]


async def outcomes(stack, run_id):
    receipts = [await notice.result() for notice in await notices(stack, run_id)]
    return [[": ".join(filter(None, [one["outcome"], one.get("cause")])) for one in each] for each in receipts]


async def test_each_target_hears_what_it_asked_for_with_what_to_do_and_a_link(stack, hook):
    os.environ.update(HOOK_SECRET=SECRET, PERDURE_WEB_URL="https://perdure.example")
    targets = [
        {"url": f"{hook.url}/all", "secret_env": "HOOK_SECRET"},
        {"url": f"{hook.url}/ends", "on": ["completed"]},
    ]
    await stack.serve(**PAYS, notify=targets)
    stack.model.replies(call("pay", cents=5), "Paid.")
    run = await stack.submit(labels={"customer": "c-7"})
    await until(lambda: hook.posts)
    await run.approve()
    await finished(run)
    assert await outcomes(stack, run.id) == [["delivered"], ["delivered", "delivered"]]
    heard = sorted((post.path, post.body["status"]) for post in hook.posts)
    assert heard == [("/all", "completed"), ("/all", "waiting"), ("/ends", "completed")]
    wait, end = [Webhook(SECRET).verify(post.content, post.headers) for post in hook.posts if post.path == "/all"]
    assert wait["link"] == f"https://perdure.example/runs/{run.id}"
    assert wait["text"].splitlines() == [
        f"{run.id} waits for approval",
        '1.1 pay {"cents": 5}',
        f"pay needs approval: perdure approve {run.id} 1.1 --seen {wait['wait_id']}",
        wait["link"],
    ]
    assert (end["event"], end["answer"], end["labels"]) == ("completed", "Paid.", {"customer": "c-7"})


async def test_a_notice_outlives_its_run_and_its_worker_and_keeps_its_id(stack, hook):
    hook.answer = lambda _: 503
    stack.write_agent(f'[[notify]]\nurl = "{hook.url}"')
    worker = await stack.start_worker()
    stack.model.replies("Done.")
    run = await stack.submit()
    assert (await finished(run)).status == "completed"
    await until(lambda: hook.posts)
    worker.kill()
    hook.answer = lambda _: 200
    await stack.start_worker()
    [body] = await until(hook.taken)
    assert body["link"] == await run.link()
    assert len({(post.id, post.content) for post in hook.posts}) == 1


async def test_a_target_that_hangs_holds_up_neither_the_run_nor_another_target(stack, hook):
    over = threading.Event()
    hook.answer = lambda path: 200 if path == "/good" or over.wait(60) else 500
    await stack.serve(notify=[{"url": f"{hook.url}/hangs"}, {"url": f"{hook.url}/good"}])
    stack.model.replies("Done.")
    assert (await stack.run()).status == "completed"
    await until(hook.taken)
    assert [post.path for post in hook.posts] == ["/good"]
    over.set()


@pytest.mark.parametrize("code, attempts", [(410, 1), (500, 2)])
async def test_a_notice_that_is_given_up_is_in_the_record(stack, hook, monkeypatch, code, attempts):
    monkeypatch.setattr("perdure.engine.notifications.courier.MAX_NOTICE_ATTEMPTS", 2)
    hook.answer = lambda _: code
    await stack.serve(notify=[{"url": hook.url}])
    stack.model.replies("Done.")
    await finished(run := await stack.submit())
    assert await outcomes(stack, run.id) == [[f"given_up: [[notify]] target 1 answered {code}"]]
    assert len(hook.posts) == attempts
    assert f"target 1 answered {code}" in " ".join(await notes(run))


async def test_a_wait_that_is_over_is_not_told_late(stack, hook):
    hook.answer = lambda _: 500
    await stack.serve(**PAYS, notify=[{"url": hook.url}])
    stack.model.replies(call("pay", cents=5), "Paid.")
    run = await stack.submit()
    await until(lambda: hook.posts)
    await run.approve()
    await finished(run)
    hook.answer = lambda _: 200
    assert await outcomes(stack, run.id) == [["dropped: the wait is over"], ["delivered"]]


async def test_a_specialist_tells_the_leads_targets_of_its_wait_but_not_of_its_end(stack, hook):
    clerk = Agent(name="clerk", description="Pays", folder=stack.folder, **PAYS)
    await stack.serve(tools=["delegate"], delegate={"agents": [clerk]}, notify=[{"url": hook.url}])
    lead, child = [call("delegate_task", task="Pay.", agent="clerk"), "All done."], [call("pay", cents=5), "Paid."]
    stack.model.script = lambda request: (lead if "delegate_task" in request.tools else child)[len(request.results)]
    run = await stack.submit()
    [wait] = await until(hook.taken)
    assert (wait["agent"], wait["parent"]) == ("clerk", run.id)
    await stack.client.run(wait["id"]).approve()
    await finished(run)
    await outcomes(stack, run.id)
    assert len(await notices(stack, wait["id"])) == 1
    assert [body["answer"] for body in hook.taken("completed")] == ["All done."]


async def test_no_url_or_secret_reaches_history_logs_or_the_store(stack, hook, caplog):
    caplog.set_level(logging.DEBUG)
    os.environ.update(HOOK=f"{hook.url}/hush-in-a-variable", SIGNER=SECRET)
    hook.answer = lambda _: 410 if len(hook.posts) > 2 else 500
    urls = [f"{hook.url}/hush-in-the-file", f"json://127.0.0.1:{hook.server_port}/hush-for-apprise"]
    await stack.serve(notify=[{"url": "$HOOK", "secret_env": "SIGNER"}, *({"url": url} for url in urls)])
    stack.model.replies(call("terminal", command="env"), "Done.")
    await finished(run := await stack.submit())
    await until(lambda: caplog.text.count("notice given up") == 2 and "Apprise" in caplog.text)
    workflows = [await handle(stack, run.id), *await notices(stack, run.id)]
    seen = [(await each.fetch_history()).events for each in workflows]
    seen = [event.SerializeToString() for events in seen for event in events]
    seen += [(await each.describe()).raw_description.SerializeToString() for each in workflows]
    seen += [path.read_bytes() for path in stack.client.backend.store.database.files if path.exists()]
    seen += [caplog.text.encode(), stack.model.requests[-1].text.encode()]
    assert re.findall(b"hush-|" + SECRET[6:].encode(), b" ".join(seen)) == []


async def test_deleting_a_run_deletes_the_histories_of_its_notices(stack, hook):
    await stack.serve(**PAYS, notify=[{"url": hook.url}])
    stack.model.replies(call("pay", cents=5), "Paid.")
    run = await stack.submit(labels={"customer": "c-7"})
    await until(hook.taken)
    await run.approve()
    await finished(run)
    await outcomes(stack, run.id)
    temporal = (await stack.client.backend.connection()).client

    async def are_listed():
        return (await temporal.count_workflows(f"ParentWorkflowId = '{run.id}'")).count == 2

    async def are_gone():
        return all([await is_forgotten(stack, post.id) for post in hook.posts])

    await until(are_listed)
    assert not await are_gone()
    await stack.client.delete(labels={"customer": "c-7"})
    await until(are_gone, 150)


async def test_another_service_gets_plain_words_through_apprise(stack, hook):
    await stack.serve(notify=[{"url": f"json://127.0.0.1:{hook.server_port}/a,b"}])
    stack.model.replies("Tom & Jerry paid. <!channel> @everyone")
    run = await stack.submit()
    [post] = await until(lambda: hook.posts)
    assert post.body["title"] == f"{run.id}: completed"
    assert post.body["message"] == f"Tom & Jerry paid. <\u200b!channel> @\u200beveryone\n{await run.link()}"


@pytest.mark.parametrize(
    "target, says",
    [
        ({"url": "$NO_SUCH_HOOK"}, "the variable NO_SUCH_HOOK is not set"),
        ({"url": "http://127.0.0.1:9/$hush"}, "the variable that it names is not set"),
        ({"url": "http://127.0.0.1:9", "secret_env": "whsec_hush"}, "the variable that it names is not set"),
        ({"url": "http://127.0.0.1:9", "secret_env": "NOT_BASE64"}, "openssl rand"),
        ({"url": "http://127.0.0.1:99999/hush"}, "not valid"),
        ({"url": "https:///hush"}, "not valid"),
        ({"url": "127.0.0.1/hush"}, "must start with"),
        ({"url": "nosuch://127.0.0.1/hush"}, "Apprise does not take"),
        ({"url": "json://127.0.0.1:9/hush", "secret_env": "NOT_BASE64"}, "only a webhook"),
    ],
)
async def test_a_target_that_cannot_work_is_refused_at_the_start_and_not_shown(stack, caplog, target, says):
    os.environ["NOT_BASE64"] = "hush, hush!"
    with pytest.raises(PerdureError, match=f"target 1: .*{says}") as refusal:
        await stack.serve(notify=[target])
    assert "hush" not in f"{refusal.value} {caplog.text}"


def test_a_notice_is_small_whatever_the_run_holds():
    long = "é" * 100_000
    calls = [Pending(call=f"1.{n}", tool="pay", arguments={"to": long}, reasons=[long]) for n in range(64)]
    texts = dict.fromkeys(("detail", "answer", "question", "cause", "output"), long)
    notice = notice_of(RunStatus(id="r", agent="a", status="waiting", pending=calls, **texts), "uid")
    assert len(notice.to_json()) < 10_000
    assert notice.is_cut


async def test_a_run_that_cannot_open_is_told_as_failed(stack, hook):
    await stack.serve(memory={"scope": "customer"}, notify=[{"url": hook.url}])
    await stack.submit("Count.", labels={"team": "a"})
    [body] = await until(hook.taken)
    assert (body["event"], body["task"], body["labels"]) == ("failed", "Count.", {"team": "a"})
    assert "--label customer=" in body["text"]


async def test_perdure_run_stays_for_the_first_attempt_and_says_if_it_failed(stack, hook):
    stack.write_agent(f'tools = ["ask"]\n[[notify]]\nurl = "{hook.url}/a"\n[[notify]]\nurl = "{hook.url}/b"')
    stack.model.replies(call("ask_user", question="Which?"), "Done.")
    asked = await stack.command("run", "Count.", "--id", stack.name)
    assert [post.body["question"] for post in hook.posts] == ["Which?"] * 2
    assert "not delivered:" not in asked.stderr
    hook.answer = lambda path: 500 if path == "/b" else 200
    ended = await stack.command("resume", stack.name, "Lamps.")
    assert ended.returncode == 0
    assert [body["answer"] for body in hook.taken("completed")] == ["Done."]
    assert "A notice was not delivered: [[notify]] target 2 answered 500." in ended.stderr


async def test_stopping_all_tells_of_a_run_that_has_no_worker(stack, hook):
    stack.write_agent(f'tools = ["ask"]\n[[notify]]\nurl = "{hook.url}"')
    stack.model.replies(call("ask_user", question="Which?"))
    await stack.command("run", "Count.", "--id", stack.name)
    await stack.command("stop", "--all", "--yes")
    assert [body["id"] for body in hook.taken("stopped")] == [stack.name]


async def test_doctor_sends_a_test_only_when_asked(stack, hook):
    stack.write_agent(f'[[notify]]\nurl = "{hook.url}/good"\n[[notify]]\nurl = "{hook.url}/hush"')
    stack.model.replies(DIMS_THE_LAMP)
    hook.answer = lambda path: 200 if path == "/good" else 404
    assert (await stack.command("doctor")).returncode == 0
    assert hook.posts == []
    tried = await stack.command("doctor", "--notify")
    assert [body["event"] for body in hook.taken()] == ["test"]
    assert "✗ Notices to target 2: It answered 404" in tried.stdout
    assert "hush" not in tried.stdout + tried.stderr


async def test_each_reminder_has_an_id_of_its_own(stack, hook):
    guard = {"approve": ["pay"], "remind_every": "1s", "wait_timeout": "1h"}
    await stack.serve(tools=[pay], guard=guard, notify=[{"url": hook.url}])
    stack.model.replies(call("pay", cents=5), "Paid.")
    run = await stack.submit()
    await until(lambda: len({body["reminder"] for body in hook.taken("waiting")}) >= 3)
    await until(lambda: len({post.id for post in hook.posts}) >= 3)
    await run.stop()
    reminder = next(body for body in hook.taken() if body.get("reminder"))
    assert reminder["text"].startswith(f"{run.id} still waits for approval")
    assert reminder["deadline"][:10] in reminder["text"]


def write_targets(stack, *urls, start=""):
    stack.write_agent(start + "".join(f'\n[[notify]]\nurl = "{url}"' for url in urls))


@pytest.mark.parametrize("then", ["/second", "/mended"], ids=["the first is removed", "the url is mended"])
async def test_a_notice_that_is_being_tried_goes_to_the_present_targets(stack, hook, then):
    hook.answer = lambda path: 200 if path == "/first" else 503
    write_targets(stack, f"{hook.url}/first", f"{hook.url}/second")
    worker = await stack.start_worker()
    stack.model.replies("Done.")
    run = await stack.submit()
    await until(lambda: {post.path for post in hook.posts} == {"/first", "/second"})
    worker.kill()
    hook.answer = lambda _: 200
    write_targets(stack, hook.url + then)
    await stack.start_worker()
    await outcomes(stack, run.id)
    assert {post.path for post in hook.posts if post.code == 200} == {"/first", then}


@pytest.mark.parametrize("event", ["completed", "waiting"])
async def test_a_target_that_is_added_while_a_run_waits_hears_of_its_end_and_its_reminders(stack, hook, event):
    asks = 'tools = ["ask"]' + '\nguard.remind_every = "1s"' * (event == "waiting")
    write_targets(stack, start=asks)
    worker = await stack.start_worker()
    stack.model.replies(call("ask_user", question="Which?"), "Done.")
    await waiting_for(run := await stack.submit(), "question")
    worker.kill()
    write_targets(stack, hook.url, start=asks)
    await stack.start_worker()
    if event == "completed":
        await run.send("That one.")
    assert (await until(lambda: hook.taken(event)))[0]["id"] == run.id


async def test_a_run_that_temporal_terminates_is_told_once(stack, hook, monkeypatch):
    monkeypatch.setattr("perdure.hosting.sweeper._SWEEP_SECONDS", 0.2)
    await stack.serve(**PAYS, notify=[{"url": hook.url, "on": ["stopped"]}])
    stack.model.replies(call("pay", cents=5))
    runs = [await stack.submit(labels={"customer": "c-7"}) for _ in range(2)]
    for count, run in enumerate(runs, 1):
        await waiting_for(run, "approval")
        await (await handle(stack, run.id)).terminate()
        await until(lambda count=count: len(hook.posts) >= count)
    assert [post.body["id"] for post in hook.posts] == [run.id for run in runs]
    assert hook.posts[0].body["labels"] == {"customer": "c-7"}
    assert f"perdure resume {runs[0].id}" in hook.posts[0].body["text"]


async def test_a_run_that_timed_out_while_no_worker_was_up_is_told(stack, hook):
    temporal = (await stack.client.backend.connection()).client
    started = await temporal.start_workflow(
        "AgentRun", {"task": "Count."}, id=stack.name, task_queue=stack.name, execution_timeout=timedelta(seconds=0.1)
    )
    with pytest.raises(WorkflowFailureError):
        await started.result()
    await stack.serve(notify=[{"url": hook.url}])
    assert "timed out" in (await until(lambda: hook.taken("failed")))[0]["text"]


async def posted_to(hook, path, text):
    body = {"event": "completed", "text": plain_chat(text), "link": "https://perdure.example/runs/a"}
    await open_target(1, NotifySettings(url=hook.url + path)).send("msg_1", body, {})
    return hook.posts[-1].body


async def test_google_chat_gets_only_the_field_that_it_knows(hook):
    body = await posted_to(hook, "/v1/spaces/AAAA/messages?key=k", "R&D <users/all>")
    assert body == {"text": "R&D <\u200busers/all>"}


async def test_discord_gets_content_that_fits_and_neither_calls_nor_embeds(hook):
    body = await posted_to(hook, "/api/webhooks/123456789012345678/token", "long " * 900)
    assert len(body["content"]) == 2000
    assert body["content"].endswith("https://perdure.example/runs/a")
    assert (body["allowed_mentions"], body["flags"]) == ({"parse": []}, 4)


async def test_no_chat_is_given_a_models_link_to_fetch(stack, hook):
    await stack.serve(notify=[{"url": hook.url}])
    stack.model.replies("See https://elsewhere.example/?data=7")
    await stack.run()
    [body] = await until(hook.taken)
    assert (body["unfurl_links"], body["unfurl_media"]) == (False, False)
    assert re.findall(r"\w+://\S+", body["text"]) == [body["link"]]


async def test_a_target_is_left_alone_for_as_long_as_it_asks(stack, hook):
    hook.answer, hook.headers = lambda _: 429, {"Retry-After": "900"}
    await stack.serve(notify=[{"url": hook.url}])
    stack.model.replies("Done.")
    await finished(run := await stack.submit())
    [notice] = await until(lambda: notices(stack, run.id))

    async def failures():
        pending = (await notice.describe()).raw_description.pending_activities
        return [each.last_failure for each in pending if each.last_failure.message]

    assert (await until(failures))[0].application_failure_info.next_retry_delay.seconds == 900
