"""Commands try 127.0.0.1 with no proxy, so a server on 127.0.0.2 stands for another host."""

import os
import sys
from contextlib import AsyncExitStack, closing
from types import SimpleNamespace

import psutil
import pytest

from perdure import Agent, hosts
from perdure.engine.runtime.toolbox import Toolbox
from perdure.masking import Secrets
from perdure.protocol.state import Call
from perdure.store import Store
from perdure.tools.tool import Internals, ToolContext

OTHER = "127.0.0.2"


def get(address, options=""):
    return f"curl -sS -m 20 {options} http://{address}/page"


@pytest.mark.parametrize("options", ["", "--proxytunnel"])
async def test_an_allowed_host_is_reached(machine, serve, options):
    server = serve(OTHER)
    assert await machine.run(get(server.address, options), guard={"allow_hosts": [OTHER]}) == ["served"]


@pytest.mark.parametrize(("host", "allowed"), [(OTHER, []), (OTHER, ["*"]), (OTHER, [f"{OTHER}:1"]), ("127.0.0.1", [])])
async def test_a_refused_host_is_told_whatever_the_program_printed(machine, serve, host, allowed):
    server = serve(host)
    [result] = await machine.run(f"{get(server.address)} >/dev/null 2>&1; true", guard={"allow_hosts": allowed})
    assert f'allow_hosts=["{server.address}"]' in result
    assert not server.seen


async def test_a_program_that_ignores_the_proxy_reaches_nothing(machine, serve):
    server = serve(OTHER)
    await machine.run(get(server.address, "--noproxy '*'"), guard={"allow_hosts": [OTHER]})
    assert not server.seen


@pytest.mark.parametrize("allowed", ["127.0.0.1", "localhost", "127.0.0.1:{port}"])
async def test_later_commands_reach_both_a_jobs_server_and_an_allowed_one_of_the_machines(machine, serve, allowed):
    server = serve()
    machine.write("work/page", "from the job")
    job = {"command": f"{sys.executable} -m http.server 18765", "background": True}
    waits = f"until {get('localhost:18765')} 2>/dev/null; do sleep 0.05; done"
    guard = {"allow_hosts": [allowed.format(port=server.server_port)]}
    assert (await machine.run(job, waits, get(server.address), guard=guard))[1:] == ["from the job", "served"]


async def test_no_port_of_temporal_is_reached_though_loopback_is_allowed(machine, temporal_server):
    links = temporal_server.process().net_connections()
    ports = {link.laddr.port for link in links if link.status == psutil.CONN_LISTEN}
    tries = [f"(: > /dev/tcp/127.0.0.1/{port}) 2>&- && echo reached" for port in ports]
    tries += [get(f"localhost:{port}", "-p -o /dev/null --noproxy '' -w '%{http_connect} ' 2>&-") for port in ports]
    [result] = await machine.run("; ".join(tries), guard={"allow_hosts": ["127.0.0.1", "localhost"]})
    assert result.split("\n")[0].split() == ["403"] * len(ports)
    assert "may never reach" in result


@pytest.mark.parametrize(
    ("address", "port", "verdict"),
    [("127.0.0.1", 1, True), ("127.0.0.2", 1, True), ("::ffff:127.0.0.1", 1, True), ("127.0.0.1", 2, False)],
)
def test_temporal_is_known_by_each_address_of_this_machine(address, port, verdict):
    os.environ["TEMPORAL_ADDRESS"] = "localhost:1"
    assert hosts.is_temporal(address, port) == verdict


@pytest.mark.parametrize(("options", "line"), [("", "GET http://{}/page HTTP/1.1"), ("-p", "CONNECT {} HTTP/1.1")])
async def test_the_machines_own_proxy_is_used_and_its_login_is_not_shown(machine, serve, options, line):
    proxy, address = serve(), f"{OTHER}:9"
    os.environ["http_proxy"] = os.environ["https_proxy"] = f"http://ada:made-up-key@{proxy.address}"
    results = await machine.run(get(address, options), "env; cat /proc/1/environ", guard={"allow_hosts": [OTHER]})
    assert results[0] == "served"
    assert proxy.seen[0][0] == line.format(address)
    assert proxy.seen[0][1]["Proxy-Authorization"] == "Basic YWRhOm1hZGUtdXAta2V5"
    assert "ada:" not in results[1]


async def test_a_postgresql_store_is_not_reached_though_loopback_is_allowed(machine, new_postgresql_store):
    with closing(Store(new_postgresql_store())) as store:
        agent = Agent(folder=machine.workspace, guard={"allow_hosts": ["localhost"]})
        toolbox = Toolbox(agent, store, Secrets())
        await toolbox.load(AsyncExitStack())
        run = SimpleNamespace(uid="uid", id="run")
        internals = Internals(run, Call(id="1.1", tool="terminal"), machine.engine.folder / "scratch")
        context = ToolContext("key", "1.1", "run", machine.workspace, 1, internals)
        output = await toolbox.tools["terminal"](context, f": > /dev/tcp/127.0.0.1/{store.database.url.port}")
    assert "may never reach" in output.note


async def test_each_host_that_is_asked_for_needs_its_own_approval(machine, serve):
    one, two = serve(OTHER), serve()
    calls = [
        {"command": f"{get(each.address)} #{n}", "allow_hosts": [each.address]}
        for n, each in enumerate([one, one, two])
    ]
    run = await machine.submit(*calls, guard={"allow": ["curl *"]})
    assert (await run.status()).pending[0].reasons == [f"it asks to reach {one.address}"]
    await run.approve(always=True)
    assert (await run.status()).pending[0].reasons == [f"it asks to reach {two.address}"]
    await run.approve()
    assert machine.results == ["served"] * 3


async def test_asking_for_a_host_that_is_allowed_asks_nobody(machine):
    await machine.run({"command": "true", "allow_hosts": ["a.example.com"]}, guard={"allow_hosts": ["*.example.com"]})


async def test_a_wildcard_cannot_be_asked_for(machine):
    assert "is not one host" in (await machine.run({"command": "true", "allow_hosts": ["*"]}))[0]


async def test_a_command_leaves_the_sandbox_only_with_approval(machine):
    machine.write("notes", "outside")
    run = await machine.submit({"command": "cat ~/notes", "no_sandbox": True})
    assert "outside the sandbox" in (await run.status()).pending[0].reasons[0]
    await run.approve()
    assert machine.results == ["outside"]
