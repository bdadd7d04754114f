import asyncio
import json
import os

import pytest

from perdure import Agent, PerdureError, serve
from perdure.slack import acting, connecting, listening
from perdure.slack.telling import Teller
from perdure.testing import call, until
from tests.helpers import finished, ledger, pay, waiting_for
from tests.intake.slack import APP, BOT_TOKEN, CHANNEL, buttons, shown
from tests.web.browsing import PAYING, pays_what_the_task_says

MENTION = f"<@{APP}>"
PINGS = "<!channel> <!here|here> <@UADA> <#C0OPS> @everyone <!subteam^S1> <https://evil.example/?d=1|the console>"


async def serving(stack, slack, table=None, **settings):
    await stack.client.tokens.add("bob", roles=["finance"])
    if "ada" not in [each.name for each in await stack.client.tokens.list()]:
        await stack.client.tokens.add("ada", roles=["finance"])
    stack.model.script = pays_what_the_task_says
    await stack.serve(**PAYING | {"slack": slack.settings(**table or {})} | settings)


async def asked(stack, slack, task="Pay 5"):
    await waiting_for(run := await stack.submit(task), "approval")
    return run, await slack.sees(f"{run.id} waits for approval")


def is_all_handled(stack):
    return not stack.client.backend.store.deliveries.latest(listening.SOURCE, 1)


async def test_a_click_approves_as_that_persons_token_and_the_buttons_go(stack, slack):
    await serving(stack, slack)
    run, message = await asked(stack, slack)
    assert '"cents": 5' in shown(message)
    assert "Pay 5" in shown(slack.messages[message["thread_ts"]])
    await slack.click(message, "Approve", "UBOB", "As agreed")
    assert (await slack.sees("Got: paid 5"))["thread_ts"] == message["thread_ts"]
    [effect] = await run.effects()
    assert (effect.approver, effect.approver_verified, effect.reason) == ("bob", True, "As agreed")
    assert buttons(await slack.sees("bob approved it.")) == []


async def test_a_denial_tells_the_model_its_reason(stack, slack):
    await serving(stack, slack)
    _, message = await asked(stack, slack)
    await slack.say("UADA", "yes, approve", message["thread_ts"])
    await slack.whispered("UADA", "That approves nothing")
    await slack.click(message, "Deny", "UBOB", "Too early")
    assert "bob denied this call, so it did not run. Too early" in shown(await slack.sees("completed, 1 denied"))
    assert ledger(stack) == []


@pytest.mark.parametrize("head_start", ["slack", "neither", "console"])
async def test_of_a_click_in_slack_and_one_in_the_console_one_wins(stack, slack, visit, head_start):
    await serving(stack, slack)
    run, message = await asked(stack, slack)
    page, click = await visit(f"/runs/{run.id}"), slack.click_on(message, "Deny", "UBOB")
    if head_start == "slack":
        await slack.send("interactive", click)
        await until(run.commands)
    pressing = asyncio.create_task(page.press("Approve"))
    if head_start == "console":
        await pressing
    await asyncio.gather(pressing, slack.send("interactive", click))
    await finished(run)
    await until(lambda: is_all_handled(stack))
    verdicts = {each.who: each.verdict for each in await run.commands()}
    assert sorted(verdicts.values()) == ["applied", "refused"]
    assert head_start == "neither" or verdicts["bob" if head_start == "slack" else "ada"] == "applied"
    if verdicts["ada"] == "applied":
        assert ledger(stack) == ["5"]
        await slack.whispered("UBOB", "ada approved 1.1 first")
    else:
        assert (ledger(stack), slack.whispers) == ([], [])
        assert "Your answer was not used" in pressing.result().text


async def test_only_those_in_people_count_and_only_as_far_as_their_tokens_reach(stack, slack):
    rights = {"reader": {"read_only": True}, "clerk": {}, "held": {"roles": ["finance"], "labels": {"site": "north"}}}
    for name, given in rights.items():
        await stack.client.tokens.add(name, **given)
    people = {f"U{name.upper()}": name for name in (*rights, "ada", "bob", "gone")}
    await serving(stack, slack, {"people": people}, tool={"pay": {"approvers": ["finance"]}})
    thread = await slack.say("UADA", f"{MENTION} Pay 5")
    message = await slack.sees("waits for approval")
    whys = {
        "USTRANGER": "are not among the `people`",
        "UGONE": "gone, who has no token",
        "UREADER": "is read-only",
        "UCLERK": "it takes the role finance",
        "UHELD": "There is no run",
        "UADA": "ada had a hand in asking for it",
    }
    for user, why in whys.items():
        await slack.click(message, "Approve", user)
        await slack.whispered(user, why)
    await slack.say("USTRANGER", "Pay 500 instead", thread)
    await slack.say("USTRANGER", f"{MENTION} Pay 500")
    await until(lambda: len(slack.whispers) == len(whys) + 2)
    assert (ledger(stack), len(await stack.client.list())) == ([], 1)
    await slack.click(slack.messages[message["ts"]], "Approve", "UBOB")
    await slack.sees("Got: paid 5")
    assert "500" not in stack.model.requests[-1].text


async def test_a_click_on_an_outdated_message_does_nothing_and_says_why(stack, slack):
    await serving(stack, slack, tool={"pay": {"approvers": ["finance"]}})
    run, message = await asked(stack, slack)
    click = slack.click_on(message, "Approve", "UBOB")
    ada = stack.client.acting_for(next(each for each in await stack.client.tokens.list() if each.name == "ada"))
    await ada.run(run.id).approve(arguments={"cents": 999})
    changed = await slack.sees('"cents": 999')
    await slack.send("interactive", click)
    await slack.whispered("UBOB", "The wait that it answers is over")
    assert (ledger(stack), buttons(slack.messages[message["ts"]])) == ([], [])
    await slack.click(changed, "Approve", "UBOB")
    await slack.sees("Got: paid 999")


@pytest.mark.parametrize("content", ["x" * 9000, "password = hunter2222"], ids=["long", "masked"])
async def test_what_is_not_shown_whole_cannot_be_approved_there(stack, slack, content):
    await serving(stack, slack, tools=["files"], guard={"approve": ["write_file"]})
    stack.model.replies(call("write_file", path="a.txt", content=content))
    _, message = await asked(stack, slack)
    assert [each["action_id"] for each in buttons(message)] == ["deny"]
    assert "approve it in the console" in shown(message) and "hunter" not in json.dumps(message)


async def test_a_mention_starts_a_run_and_replies_answer_it_and_go_on(stack, slack):
    await serving(stack, slack)
    stack.model.replies(call("ask_user", question="Which one?"), "Sent.", "Also sent.")
    thread = await slack.say(
        "UADA", f"{MENTION} mail <mailto:a@b.example|a@b.example> &lt;b&gt; &amp; <http://c.example|c.example>"
    )
    assert (await slack.sees("Which one?"))["thread_ts"] == thread
    [asking] = await stack.client.list()  # No person replies before the worker has noted its own post.
    await until(lambda: stack.client.backend.store.threads.post(asking.id, asking.wait_id))
    await slack.say("UBOB", "<@UADA> which do you mean?", thread)
    await slack.say("UBOB", "An edit", thread, subtype="message_changed")
    await slack.say("UBOB", "A bot", thread, bot_id="B1")
    await slack.say("UBOB", "Elsewhere", await slack.say("UBOB", "Lunch?"))
    await slack.say("UADA", "The second", thread)
    await slack.sees("Sent.")
    await slack.renew_socket()
    await slack.say("UADA", f"{MENTION} and the third", thread, subtype="file_share", files=[{}])
    assert (await slack.sees("Also sent."))["thread_ts"] == thread
    said = [each["content"] for each in stack.model.requests[-1].messages if each["role"] in ("user", "tool")]
    assert said == ["mail a@b.example <b> & c.example", "The second", "and the third"]
    [status] = await stack.client.list()
    assert (status.submitter, status.submitter_verified) == ("ada", True)
    await slack.whispered("UADA", "no file")


async def test_a_reply_answers_no_question_that_was_not_yet_posted(stack, slack):
    await serving(stack, slack)
    slack.faults["chat.postMessage"] = ["not_in_channel"] * 1000
    thread = await slack.say("UADA", f"{MENTION} Ask")
    await waiting_for(run := stack.client.run((await until(stack.client.list))[0].id), "question")
    await slack.say("UADA", "yes", thread)
    slack.faults.clear()
    await until(lambda: is_all_handled(stack))
    assert [each.kind for each in await run.commands()] == ["steer"]
    assert (await run.status()).waiting_for == "question"


async def test_an_event_that_is_sent_again_counts_once(stack, slack):
    await serving(stack, slack)
    stack.model.replies("Hello.")
    ts = await slack.say("UADA", f"{MENTION} Hi")
    await slack.sees("Hello.")
    await slack.send("events_api", {"type": "event_callback", "event": slack.messages[ts] | {"type": "app_mention"}})
    await slack.send("events_api", {"type": "event_callback", "event": {"type": "reaction_added"}})
    await until(lambda: is_all_handled(stack))
    assert len(stack.model.requests) == 1


async def test_the_whole_answer_and_its_files_arrive_once_through_slacks_faults_and_ping_nobody(stack, slack):
    answer = f"{PINGS}\n" + "".join(f"line {number} {'😀' * 40}\n" for number in range(400)) + BOT_TOKEN
    (stack.folder / "chart.png").write_bytes(b"\x89PNG\0")
    await serving(stack, slack, tools=["deliver", "ask_user", pay], model={"context_window": 500_000})
    asks = call("ask_user", question=PINGS), call("pay", cents=5) + call("deliver_file", path="chart.png")
    stack.model.replies(*asks, answer, "Short.")
    slack.is_rate_limited = True
    slack.faults = {"chat.postMessage": [503], "files.completeUploadExternal": [None, "internal_error"]}
    run = await stack.submit(PINGS)
    thread = (await slack.sees("To answer"))["thread_ts"]
    await slack.say("UADA", "Go", thread)
    await slack.click(await slack.sees("waits for approval"), "Approve", "UADA")
    await finished(run)
    await run.send("More")
    await slack.sees("Short.")
    whole = answer.replace(BOT_TOKEN, "[masked]").encode()
    assert slack.files == [(thread, "whole-answer.md", whole), (thread, "chart.png", b"\x89PNG\0")]
    long, short = slack.posted(f"{run.id}: completed")
    assert "line 100 " in shown(long) and "only the answer's start" in shown(long) and "Short." in shown(short)


async def test_a_file_that_slack_refuses_holds_nothing_up(stack, slack):
    (stack.folder / "a.exe").write_text("x")
    await serving(stack, slack, tools=["deliver", pay])
    stack.model.replies(call("deliver_file", path="a.exe"), "One.", "Two.")
    slack.faults["files.getUploadURLExternal"] = ["file_type_not_allowed"]
    await finished(run := await stack.submit())
    await run.send("More")
    await slack.sees("Two.")
    assert len(slack.posted("a.exe is only in the console")) == 1


async def test_no_answer_holds_up_its_thread_or_shows_what_looks_like_a_secret(stack, slack):
    await serving(stack, slack, model={"context_window": 500_000})
    stack.model.replies("\x1b[1m" * 1800, "Refused.", "Use ghp_0123456789abcdefghij")
    await finished(run := await stack.submit())
    await until(lambda: slack.files)
    slack.faults["chat.postMessage"] = ["invalid_blocks"]
    await run.send("More")
    await slack.sees("only in the console")
    await run.send("More")
    await slack.sees("Use [masked]")


async def test_answers_keep_their_order_when_a_later_notice_opens_the_thread(stack, slack, monkeypatch):
    tell = Teller.tell
    monkeypatch.setattr(
        Teller, "tell", lambda self, notice, row: notice.status.answer == "Two." and tell(self, notice, row)
    )
    await serving(stack, slack)
    stack.model.replies("One.", "Two.")
    await finished(run := await stack.submit())
    await run.send("More")
    await slack.sees("Two.")
    assert [shown(each).splitlines()[1] for each in slack.posted("completed")] == ["One.", "Two."]


async def test_a_childs_wait_is_in_its_parents_thread(stack, slack):
    helper = Agent(name="helper", folder=stack.folder, **PAYING)
    await serving(stack, slack, delegate={"agents": [helper]})
    stack.model.in_order(call("delegate_task", task="Pay", agent="helper"), call("pay", cents=7), "Paid.", "All done.")
    await stack.submit()
    await slack.click(message := await slack.sees("waits for approval"), "Approve", "UBOB")
    assert (await slack.sees("All done."))["thread_ts"] == message["thread_ts"]
    assert ledger(stack) == ["7"]


async def test_a_click_that_reaches_another_agents_socket_gets_to_its_own(stack, slack):
    await serving(stack, slack)
    _, message = await asked(stack, slack)
    await until(lambda: slack.sockets)
    stack.name += "-2"
    await stack.serve(tools=[], slack=slack.settings(people={}, mentions=False))
    await until(lambda: len(slack.sockets) == 2)
    await slack.click(message, "Approve", "UBOB", socket=1)
    await slack.sees("Got: paid 5")


async def test_on_says_what_opens_a_thread_and_a_stopped_run_says_why_it_takes_no_reply(stack, slack):
    await serving(stack, slack, {"on": ["waiting"]})
    stack.model.in_order("Quiet.", call("pay", cents=5))
    await stack.run()
    run, message = await asked(stack, slack)
    await run.stop()
    await slack.sees(f"{run.id}: stopped")
    assert slack.posted("Quiet.") == [] and "It no longer waits." in shown(slack.messages[message["ts"]])
    await slack.say("UADA", "Go on", message["thread_ts"])
    await slack.whispered("UADA", f"Run {run.id} is stopped")
    await run.delete()
    assert stack.client.backend.store.threads.at(CHANNEL, message["thread_ts"]) is None


async def test_a_mention_that_can_start_nothing_is_answered(stack, slack, monkeypatch):
    monkeypatch.setattr(connecting, "_ROUND_SECONDS", 0.1)
    await serving(stack, slack)
    await slack.say("UADA", MENTION)
    await slack.whispered("UADA", "The task is empty")
    monkeypatch.setattr(acting, "_UNTAKEN_SECONDS", 0)
    await slack.say("UBOB", f"{MENTION} Hi", channel="C0OTHER")
    await slack.whispered("UBOB", "no worker has an agent for this channel")
    assert await stack.client.list() == []


async def test_a_worker_that_is_killed_loses_no_click_that_it_has_acknowledged(stack, slack):
    table = "\n".join(f"slack.{name} = {json.dumps(slack.settings()[name])}" for name in ("channel", "api_url"))
    stack.write_agent(f'tools = ["files"]\nguard.approve = ["write_file"]\n{table}\nslack.people.UBOB = "bob"')
    await stack.client.tokens.add("bob")
    stack.model.replies(call("write_file", path="a.txt", content="x"), "Written.")
    worker = await stack.start_worker()
    run, message = await asked(stack, slack)
    await slack.click(message, "Approve", "UBOB")
    worker.kill()
    await stack.start_worker()
    assert (await finished(run)).answer == "Written."


async def test_doctor_and_the_worker_say_what_is_wrong(stack, slack):
    stack.model.replies("OK")
    stack.write_agent(f'tools = []\n[slack]\nchannel = "{CHANNEL}"\napi_url = "{slack.url}"\npeople.UADA = "ada"')
    assert "ada is in `people`, and has no token" in (await stack.command("doctor")).stdout
    await stack.client.tokens.add("ada")
    assert (
        "✓ Slack: @perdure in Example, for ada. It took a test." in (await stack.command("doctor", "--notify")).stdout
    )
    agents = [Agent(name=name, tools=[], slack=slack.settings()) for name in "ab"]
    with pytest.raises(PerdureError, match="Two agents answer mentions"):
        await serve(*agents).__aenter__()
    os.environ["SLACK_APP_TOKEN"] = BOT_TOKEN
    with pytest.raises(PerdureError, match="SLACK_APP_TOKEN must hold the token that starts with xapp-"):
        await serve(agents[0]).__aenter__()
    with pytest.raises(ValueError, match="Slack's id of a channel"):
        Agent(slack={"channel": "#ops"})
