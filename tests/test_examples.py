"""Each example's agent file and tools, driven by a scripted model."""

import asyncio
import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import pytest
from PIL import Image

from perdure.hosting.server import free_port
from perdure.store import reservations
from perdure.testing import call, until
from perdure.web.server import serve_web
from tests.helpers import ROOT, finished, handle, waiting_for
from tests.intake.github import signed


def copy(stack, name):
    return shutil.copytree(ROOT / "examples" / name, stack.folder / name)


async def test_question(engine):
    engine.model.replies(call("total_claims", category="Travel"), lambda request: request.results[0])
    await engine.serve(copy(engine, "question"))
    assert "$739.25" in (await engine.run()).answer


async def test_approvers(engine):
    calls = (
        call("get_claim", claim="C-104"),
        call("find_approver", department="support"),
        call("get_phone", name="Priya Raman"),
    )
    engine.model.replies(*calls, lambda request: request.results[-1])
    await engine.serve(copy(engine, "approvers"))
    assert "555-0187" in (await engine.run()).answer


async def test_expenses(engine):
    code = """
import re
paid, totals = {}, {}
for name in read_file("receipts").splitlines():
    receipt = read_file("receipts/" + name)
    paid[re.findall(r"C-\\d+", receipt)[0]] = float(re.findall(r"Total paid +£(.*)", receipt)[0])
departments = dict([line.split(",") for line in read_file("staff.csv").splitlines()])
for row in [line.split(",") for line in read_file("claims.xlsx").splitlines() if line.startswith("C-")]:
    sums, pounds = totals.setdefault(departments[row[2]], [0, 0]), float(row[-1])
    sums[0 if paid.get(row[0]) == pounds else 1] += round(pounds * 100)
lines = [f"{name},{sums[0]},{sums[1]}" for name, sums in sorted(totals.items())]
write_file("summary.csv", "\\n".join(["department,payable,disputed", *lines]))
"""
    looks = call("read_file", path="claims.xlsx") + call("search_files", pattern="C-102")
    engine.model.replies(looks, call("execute_code", code=code), "C-102 and C-105 are disputed.")
    await engine.serve(folder := copy(engine, "expenses"))
    await engine.run()
    claims, found, _ = engine.model.requests[-1].results
    assert "C-101,2026-03-02,Zoë Hart,Flight to Lyon,412.5\n" in claims
    assert "receipts/city-cabs.pdf:4: Your reference: C-102" in found
    expected = "department,payable,disputed research,12900,5410 sales,41250,3820 support,8675,0"
    assert (folder / "summary.csv").read_text().split() == expected.split()


async def test_coding(engine):
    tests, middle = call("terminal", command="python3 -B -m unittest"), "ordered[len(ordered) // 2]"
    mend = call("edit_file", path="stats.py", old=middle, new=f"({middle} + ordered[(len(ordered) - 1) // 2]) / 2")
    engine.model.replies(tests, mend, tests, "Mended.")
    await engine.serve(copy(engine, "coding"))
    assert (await engine.run()).verified
    before, _, after = engine.model.requests[-1].results
    assert "FAILED" in before and after.endswith("OK")


async def test_refunds(stack):
    calls = [
        call("find_order", number="A-17"),
        call("refund", order="A-17", cents=9000),
        call("list_refunds", order="A-17"),
    ]
    stack.model.replies(*calls, "I refunded 9000 cents [2.1][3.1].")
    agent = stack.model.script
    stack.model.script = lambda request: agent(request) if request.tools else '{"ok": true}'
    await stack.serve(folder := copy(stack, "refunds"))
    run = await stack.submit("Refund order A-17.")
    await waiting_for(run, "approval")
    await run.approve()
    assert (await finished(run)).verified and (folder / "ledger.txt").read_text().split()[1:] == ["A-17", "9000"]


async def test_invoices(stack, monkeypatch):
    monkeypatch.setattr(reservations, "now", lambda: datetime(2100, 1, 1, 12, tzinfo=UTC))  # Far from midnight.

    def paying(file, vendor, invoice, iban, cents):
        looks = call("read_file", path=f"inbox/{file}.txt") + call("find_vendor", name=vendor)
        return looks, call("pay", vendor=vendor, invoice=invoice, iban=iban, cents=cents)

    async def perdure(token, *arguments):
        os.environ["PERDURE_TOKEN"] = token
        return await stack.command(*arguments)

    async def pending(number, reason="approval"):
        async def stands():
            status = await run.status()
            return [each for each in status.pending if (each.call, status.waiting_for) == (number, reason)]

        return (await until(stands))[0]

    stack.model.replies(
        *paying("northline", "Northline Freight", "NF-1041", "DE89 3704 0044 0532 0130 00", 124_000),
        *paying("quayside", "Quayside Paper", "QP-77", "NL91ABNA0417164300", 135_000),
        *paying("tallow", "Tallow Lighting", "TL-2209", "GB33BUKB20201555555555", 480_000),
        "All are paid.",
    )
    await stack.serve(folder := copy(stack, "invoices"))
    ada = await stack.client.tokens.add("ada", agents=[stack.name])
    bob = await stack.client.tokens.add("bob", roles=["finance"], expires="90d")
    auditor = await stack.client.tokens.add("auditor", read_only=True)
    task = "Pay the invoices in the folder inbox."
    run = await (await stack.client.with_token(ada)).submit(task, agent=stack.name)
    await pending("2.1")
    assert "it takes the role finance" in (await perdure(ada, "approve", run.id)).stderr
    await perdure(bob, "approve", run.id, "--reason", "It matches order 88")
    assert (await pending("4.1")).reasons[0] == "Quayside Paper usually bills at most 20000 cents"
    await perdure(bob, "approve", run.id, "--reason", "A year's paper")
    await pending("4.1", "limit")
    await perdure(bob, "deny", run.id, "--reason", "Leave it for tomorrow")
    assert "Our bank details have changed" in (await pending("6.1")).origins["iban"].excerpt
    await perdure(bob, "deny", run.id, "--reason", "That is not their account")
    status = await finished(run)
    assert status.detail == "Not all was done: pay (4.1) was denied, pay (6.1) was denied."
    assert (folder / "ledger.txt").read_text() == "NF-1041 DE89370400440532013000 124000 ada bob\n"

    rows = list(csv.DictReader((await perdure(auditor, "effects", "--tool", "pay", "--csv")).stdout.splitlines()))[::-1]
    assert [(json.loads(row["arguments"])["cents"], row["outcome"], row["reason"]) for row in rows] == [
        (124_000, "happened", "It matches order 88"),
        (135_000, "denied", "Leave it for tomorrow"),
        (480_000, "denied", "That is not their account"),
    ]
    people = ("submitter", "submitter_verified", "approver", "approver_verified", "agent_version")
    assert {tuple(map(row.get, people)) for row in rows} == {("ada", "true", "bob", "true", status.agent_version)}
    assert all(status.started_at <= datetime.fromisoformat(row["at"]) <= status.ended_at for row in rows)


async def test_nightly(stack):
    folder, port = copy(stack, "nightly"), free_port()
    receiver = stack.spawn(str(folder / "receiver.py"), str(port))
    os.environ["ALERT_URL"] = f"http://127.0.0.1:{port}"
    refunds = call("refund", order="B-02", cents=450), call("refund", order="A-17", cents=9000)
    stack.model.replies(call("list_returns"), *refunds, "That is all.")
    await stack.serve(folder, model={"price": {"input": 1, "output": 1}})
    await stack.client.schedules.add("refunds", "Refund the returns.", agent=stack.name, cron="0 22 29 2 *")

    async def night(answer):
        run = stack.client.run((await stack.client.schedules.trigger("refunds")).run)
        await until(lambda: f"perdure approve {run.id} 3.1" in receiver.log.read_text())
        await getattr(run, answer)()
        await until(lambda: f"{run.id}: completed" in receiver.log.read_text())
        await (await handle(stack, run.id)).result()
        return (folder / "ledger.txt").read_text().splitlines()

    assert await night("deny") == ["B-02 450"]
    assert await night("approve") == ["B-02 450", "A-17 9000"]


@pytest.mark.real  # It downloads the server.
async def test_mcp_git(stack):
    folder = copy(stack, "mcp_git")
    for arguments in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Light the lamp"]):
        subprocess.run(
            ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments], cwd=folder, check=True
        )
    stack.model.replies(call("git_log", repo_path="."), lambda request: request.results[0])
    await stack.serve(folder)
    assert "Light the lamp" in (await stack.run()).answer


async def test_parent_workflow(stack):
    stack.name = "triage"
    stack.model.replies('{"urgency": "low"}')
    await stack.serve(folder := copy(stack, "parent_workflow"))
    parent = stack.spawn(str(folder / "main.py"), "A typo on the home page")
    assert await parent.exited() == 0 and "queue it" in parent.log.read_text()


async def test_payables(stack):
    def script(request):
        invoice = request.messages[1]["content"].split()[-1].rstrip(".")
        if request.turn != 1:
            return "Paid." if request.turn else call("find_invoice", invoice=invoice)
        most = 100_000 if "at most 100000" in request.text else 10**9
        return call("pay", invoice=invoice, cents=min(most, json.loads(request.results[0])["cents"]))

    stack.model.script = script
    shutil.copytree(ROOT / "examples/payables", stack.folder, dirs_exist_ok=True)
    await stack.start_worker()
    typed = [shlex.split(line)[2:] for line in (stack.folder / "agent.toml").read_text().splitlines()[2:6]]
    assert (await stack.command(*typed[0])).returncode == 0
    assert not (stack.folder / "ledger.txt").exists()
    assert (await stack.command(*typed[1], "--yes")).returncode == 0
    assert (stack.folder / "ledger.txt").read_text() == "NF-1041 148000\nQP-77 18950\nTL-903 42000\n"
    assert (await stack.command(*typed[2])).returncode == 0
    assert (await stack.command("replay", "cases")).returncode == 0
    caught = await stack.command(*typed[3])
    assert (caught.returncode, "148000 → 100000" in caught.stdout) == (1, True)


def documented(folder, start):
    """A command from the head of an example's agent file."""
    lines = (line.removeprefix("#").strip() for line in (folder / "agent.toml").read_text().splitlines())
    return next(line for line in lines if line.startswith(start))


async def in_shell(folder, command):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = await asyncio.to_thread(
        subprocess.run, command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_fixer(stack):
    def turn(old, new, answer):
        commit = call("terminal", command="python3 -B -m unittest && git commit -qam 'Mend the discount'")
        return call("edit_file", path="cart.py", old=old, new=new), commit, call("publish_branch"), answer

    check = "    if percent_off > 100:\n        raise ValueError\n    return"
    first = turn("- percent_off", "* (100 - percent_off) // 100", "Mended.")
    stack.model.replies(*first, *turn("    return", check, "Refused."))
    folder, settings = copy(stack, "fixer"), stack.folder / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@example.com\n")
    os.environ.update(GITHUB_HOOK_SECRET="0f1e2d3c4b5a", GIT_CONFIG_GLOBAL=str(settings))
    for start in ("git -C", "perdure trigger add"):
        await in_shell(folder, documented(folder, start))
    assert "It would start the run fix-7" in await in_shell(folder, documented(folder, "perdure trigger test"))
    await stack.start_worker(folder / "agent.toml")
    async with serve_web(stack.client) as url, httpx2.AsyncClient(base_url=url, trust_env=False) as github:
        for event, file, answer in (("issues", "issue.json", "Mended."), ("issue_comment", "comment.json", "Refused.")):
            await github.post("/hooks/fix", **signed((folder / file).read_bytes(), event, "0f1e2d3c4b5a"))
            await until(lambda: _has_answered(stack, answer))  # noqa: B023
        stranger = (folder / "comment.json").read_bytes().replace(b"MEMBER", b"NONE")
        await github.post("/hooks/fix", **signed(stranger, "issue_comment", "0f1e2d3c4b5a"))
    assert [each.state for each in (await stack.client.triggers.get("fix")).deliveries] == [
        "filtered",
        "sent",
        "started",
    ]
    assert await in_shell(folder, "git -C project log --format=%s fix-7") == "Mend the discount\n" * 2 + "Start\n"
    assert "raise ValueError" in await in_shell(folder, "git -C project show fix-7:cart.py")
    assert "100" not in (folder / "project/cart.py").read_text()
    await stack.client.run("fix-7").delete()
    stack.model.replies(call("read_file", path="cart.py"), lambda request: request.results[0])
    assert "raise ValueError" in (await stack.run(id="fix-7.again")).answer, "A later run starts from the branch."


async def _has_answered(stack, answer):
    return answer in [each.answer for each in await stack.client.list()]


async def test_weekly(stack):
    def names(table):
        return {row["sector"] for row in csv.DictReader(table.splitlines())}

    def table(request):
        return "sector,percent\n" + "".join(f"{s['sector']},{s['percent']}\n" for s in json.loads(request.results[0]))

    def deliver(request):
        calls = call("draw_chart") + call("deliver_file", path="sectors.csv") + call("deliver_file", path="sectors.png")
        last = re.search(r"\d{4}-\d\d-\d\d/sectors.csv", request.text)
        return calls + call("read_file", path=last[0]) if last else calls

    def brief(request):
        now, then = names(table(request)), names(request.results[-1]) if len(request.results) == 6 else None
        return f"New: {', '.join(now - then)}. Left: {', '.join(then - now)}." if then else "The first brief."

    folder, answers = copy(stack, "weekly"), []
    write = lambda request: call("write_file", path="sectors.csv", content=table(request))  # noqa: E731
    stack.model.replies(call("best_sectors"), write, deliver, brief)
    stack.spawn("-m", "http.server", str(port := free_port()), "--bind", "127.0.0.1", "--directory", str(folder))
    os.environ["SECTORS_URL"] = f"http://127.0.0.1:{port}/sectors.json"
    await stack.start_worker(folder / "agent.toml")
    await in_shell(folder, documented(folder, "perdure schedule add"))
    try:
        await stack.client.schedules.pause("brief")
        for _ in range(2):
            status = await finished(stack.client.run((await stack.client.schedules.trigger("brief")).run))
            answers.append(status.answer)
            (folder / "sectors.json").write_text((folder / "sectors.json").read_text().replace("-1.9", "9.5"))
    finally:
        await stack.client.schedules.remove("brief")
    assert answers == ["The first brief.", "New: Airlines. Left: Farming."]
    await in_shell(folder, documented(folder, "perdure files").replace("RUN", status.id))
    assert (folder / "out/sectors.csv").read_text().splitlines()[:2] == ["sector,percent", "Airlines,9.5"]
    assert Image.open(folder / "out/sectors.png").size == (900, 440)
