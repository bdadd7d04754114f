"""The command that serves agents."""

import asyncio
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.errors import PerdureError
from perdure.log import logger
from perdure.threads import widen_default_pool

from ..options import AsJson
from ..supervising import ENDING_SIGNALS, Tether, supervise

if TYPE_CHECKING:
    from perdure.agent import Agent

_MAX_PROCESSES = 64


def worker(
    agent: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="An agent to serve. Repeats. Default: agent.toml.")
    ] = None,
    processes: Annotated[
        int, typer.Option(metavar="N", min=1, max=_MAX_PROCESSES, help="Serve in N processes, to use N cores.")
    ] = 1,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Offer Prometheus metrics there, on 127.0.0.1 by default. Each further process takes the next port.",
        ),
    ] = None,
    as_json: AsJson = False,
    tether: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> int:
    """Serve agents until SIGTERM or Ctrl-C, and then let running calls finish."""
    from ..logs import configure_logs

    configure_logs(as_json=as_json)
    if processes == 1:
        from perdure.agent import load_agent

        supervisor = Tether(tether) if tether else None
        asyncio.run(_serve([load_agent(path) for path in agent or []] or [load_agent()], _address(metrics), supervisor))
        return 0
    shared = ["worker", *(f"--agent={path}" for path in agent or []), *["--json"] * as_json]
    own = ([f"--metrics={_address(metrics, number)}"] if metrics else [] for number in range(processes))
    return asyncio.run(supervise([shared + each for each in own]))


def _address(given: str | None, offset: int = 0) -> str | None:
    if not given:
        return None
    host, _, port = given.rpartition(":")
    if not (port.isascii() and port.isdigit()):
        raise PerdureError("--metrics takes a port, or an address and a port, such as 9464 or 0.0.0.0:9464.")
    return f"{host or '127.0.0.1'}:{int(port) + offset}"


async def _serve(agents: list["Agent"], metrics_address: str | None, supervisor: Tether | None) -> None:
    from perdure.serving import serve

    loop, ending = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        ending.set()
        for number in ENDING_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    widen_default_pool()
    async with serve(*agents, metrics_address=metrics_address):
        for number in ENDING_SIGNALS:
            loop.add_signal_handler(number, on_signal)
        if supervisor:
            supervisor.report_ready(when_let_go=ending.set)
        else:
            logger.info("worker ready", agents=[each.name for each in agents])
        await ending.wait()
        if not supervisor:
            logger.info("worker draining", hint="a second signal ends it at once")
