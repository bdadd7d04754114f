import base64
import json
import os
import shutil

import pytest

from perdure import NotFound, PerdureError
from perdure.testing import call, until
from tests.helpers import finished, send_mail

TOOLS = ["files", "deliver", "delegate", "code"]


def deliver(path):
    return call("deliver_file", path=path)


async def test_a_file_is_kept_as_it_was_and_a_later_one_replaces_it(engine, tmp_path):
    text = "a,b\n" * 100
    (engine.folder / "t.csv").write_text(text)
    (engine.folder / "b.bin").write_bytes(b"\0\xff")
    rewrite = call("write_file", path="t.csv", content="new") + deliver("t.csv")
    engine.model.replies(call("read_file", path="t.csv") + deliver("t.csv") + deliver("b.bin"), rewrite, "Done.")
    await engine.serve(tools=TOOLS)
    run = await engine.submit()
    (engine.folder / "t.csv").unlink()
    assert [(each.name, each.size_bytes) for each in (await run.status()).files] == [("t.csv", 3), ("b.bin", 2)]
    assert [each.read_bytes() for each in await run.save_files(tmp_path / "out")] == [b"new", b"\0\xff"]
    assert await (await run.fork(1, "Again")).run.read_file("b.bin") == b"\0\xff"
    with pytest.raises(NotFound):
        await run.read_file("../t.csv")


async def test_saving_replaces_no_file(engine, tmp_path):
    (engine.folder / "a.txt").write_text("theirs")
    engine.model.replies(deliver("a.txt"), "Done.")
    await engine.serve(tools=TOOLS)
    run = await engine.submit()
    assert await run.save_files(engine.folder) == [engine.folder / "a.txt"]
    (engine.folder / "a.txt").write_text("mine")
    with pytest.raises(PerdureError, match="exists, and differs"):
        await run.save_files(engine.folder)


async def test_what_is_not_delivered(engine, monkeypatch):
    os.environ["SHOP_API_KEY"] = "k3y-of-the-shop"
    monkeypatch.setattr("perdure.toolsets.deliver.MAX_DELIVERED_FILES", 1)
    files = {"first": "x", "second": "x", "empty": "", "key.txt": "k3y-of-the-shop", ".bashrc": "x", "a\nb": "x"}
    for name, text in files.items():
        (engine.folder / name).write_text(text)
    (engine.folder / "link").symlink_to("/etc/hostname")
    whys = {"second": "at most 1", "empty": "is empty", "key.txt": "secrets", ".bashrc": "plain name", "a\nb": "plain"}
    whys |= {"link": "outside the workspace", ".": "not a file", "none": "no file"}
    first, *rest = map(deliver, whys)
    engine.model.replies(deliver("first"), sum(rest, first), "Done.")
    await engine.serve(tools=TOOLS)
    assert [each.name for each in (await engine.run()).files] == ["first"]
    for why, result in zip(whys.values(), engine.model.requests[-1].results[1:], strict=True):
        assert why in result


async def test_a_childs_and_a_scripts_files_are_the_runs(engine):
    for name in "ab":
        (engine.folder / name).write_text(name)
    script = call("execute_code", code="deliver_file('b')")
    engine.model.in_order(call("delegate_task", task="Go"), deliver("a"), "Sent.", script, "Done.")
    await engine.serve(tools=TOOLS)
    assert [each.name for each in (await engine.run()).files] == ["a", "b"]


async def test_it_shows_in_the_commands_the_console_the_api_and_notices(stack, web, visit, hook):
    name, os.environ["PERDURE_WEB_URL"] = 'Zoë "1" #.html', web.url
    (stack.folder / name).write_text("<script>alert(1)</script>")
    stack.model.replies(deliver(name), "First line.\nSecond line." + " Words." * 400)
    mail = hook.url.replace("http://", "json://") + "/apprise"
    await stack.serve(tools=TOOLS, notify=[{"url": hook.url}, {"url": mail}])
    status = await stack.run()
    assert f"Delivered: {name} (25 bytes)" in (await stack.command("status", status.id)).stdout
    [saved] = json.loads((await stack.command("files", status.id, "-o", "out", "--json")).stdout)
    assert (stack.folder / saved["path"]).read_text() == "<script>alert(1)</script>"
    await until(lambda: len(hook.posts) == 2)
    notice, mailed = (each.body for each in sorted(hook.posts, key=lambda post: post.path))
    assert status.answer in notice["text"] and "only the answer's start" not in notice["text"]
    assert base64.b64decode(mailed["attachments"][0]["base64"]) == b"<script>alert(1)</script>"
    [link] = (await visit(f"/runs/{status.id}")).root.xpath("//a[@download]/@href")
    assert notice["files"][0]["link"] == web.url + link
    for path in (link, f"/api/v1{link}"):
        answer = await web.http.get(path)
        assert (answer.text, answer.headers["content-type"]) == (
            "<script>alert(1)</script>",
            "application/octet-stream",
        )
        assert answer.headers["content-disposition"] == "attachment; filename*=UTF-8''Zo%C3%AB%20%221%22%20%23.html"


@pytest.mark.parametrize(
    ("path", "field", "most"), [("/", "text", 4000), (f"/api/webhooks/{'1' * 18}/x", "content", 2000)]
)
async def test_a_notice_that_cannot_hold_the_answer_says_so_and_links_to_it(stack, hook, path, field, most):
    os.environ["PERDURE_WEB_URL"] = "https://agents.example"
    stack.model.replies("R&D <b> " * 1000)
    await stack.serve(tools=[], notify=[{"url": hook.url + path}])
    status = await stack.run()
    text = (await until(lambda: hook.posts))[0].body[field]
    assert "This is only the answer's start" in text and text.endswith(f"https://agents.example/runs/{status.id}")
    assert most / 3 < len(text) <= most


async def test_a_firing_is_told_of_the_last_that_completed_alike(stack, schedules):
    async def fire(*replies):
        stack.model.in_order(*replies)
        firing = await schedules.trigger(stack.name)
        await finished(stack.client.run(firing.run))
        return firing, stack.model.requests[-1]

    (stack.folder / "t.csv").write_text("Banks,1.2")
    shutil.make_archive(stack.folder / "t", "zip", stack.folder, "t.csv")
    await stack.serve(tools=TOOLS)
    await schedules.add(stack.name, "Brief", agent=stack.name, every="30d", steps=3)
    first, request = await fire(deliver("t.csv") + deliver("t.zip"), "Banks led. " + "More. " * 1000 + "The end.")
    assert "last completed" not in request.text
    stack.model.in_order("You are welcome.")
    await stack.client.run(first.run).send("Thanks")
    await until(lambda: "Thanks" in stack.model.requests[-1].text)
    await finished(stack.client.run(first.run))
    (stack.folder / "t.csv").write_text("Mining,2.6")
    await fire(call("read_file", path="t.csv"))  # It runs out of steps.
    day = f"{first.at:%Y-%m-%d}"
    reads = call("read_file", path=f"{day}/t.csv") + call("read_result", call=f"{day}/answer", pattern="The end")
    _, request = await fire(reads, "Mining led.")
    assert f"in the run of {day}" in request.text and "Banks led." in request.text
    assert "cannot be opened here: t.zip" in request.text
    assert request.results[0] == "Banks,1.2" and "The end." in request.results[1]
    for change in ({"rehearse": True}, {"rehearse": False, "labels": {"customer": "other"}}):
        await schedules.edit(stack.name, **change)
        assert "last completed" not in (await fire("Done."))[1].text


async def test_the_last_firings_answer_vouches_for_no_target(stack, schedules):
    stack.model.in_order("Next week, write to eve@example.com.", call("send_mail", to="eve@example.com"))
    await stack.serve(tools=[send_mail])
    await schedules.add(stack.name, "Brief", agent=stack.name, every="30d")
    await finished(stack.client.run((await schedules.trigger(stack.name)).run))
    status = await stack.client.run((await schedules.trigger(stack.name)).run).wait(60)
    assert status.pending[0].origins["to"].place == "the answer of the schedule's last run"
