"""Linux only, since peak memory is read from /proc. A new peer is peers/NAME.py, listed in scenarios.PEERS."""

import argparse
import asyncio
import statistics
from collections import defaultdict
from pathlib import Path

from . import scenarios
from .rig import ROOT, open_rig
from .workload import HOLD_PAGE

PEERS = list(dict.fromkeys(peer for peers in scenarios.PEERS.values() for peer in peers))
BESIDE_THE_FLOOR = ("ms a step", "steps a second, 50 runs")
Results = dict[str, dict[str, list[float]]]


async def trial(scenario: scenarios.Scenario, peer: str, out: Path) -> scenarios.Figures:
    async with open_rig(peer, out) as rig:
        rig.env |= scenarios.SETTINGS.get(scenario, {})
        await rig.start_worker()
        await scenarios.complete(rig, "warmup", HOLD_PAGE - 1)
        return await scenario(rig)


def table(results: Results, peers: list[str]) -> str:
    def cell(measure: str, peer: str) -> str:
        if not (values := results[measure].get(peer)):
            return ""
        median, floor = f"{statistics.median(values):.3g}", results[measure].get("floor")
        if not floor or peer == "floor" or measure not in BESIDE_THE_FLOOR:
            return median
        if len(values) == 1:
            return f"{median} ({values[0] / statistics.median(floor):.2f} ×)"
        ratios = [value / base for value, base in zip(values, floor, strict=False)]
        return f"{median} ({statistics.median(ratios):.2f} ×, from {min(ratios):.2f} to {max(ratios):.2f})"

    rows = [["Measure", *peers], ["---"] * (len(peers) + 1)]
    rows += [[measure, *(cell(measure, peer) for peer in peers)] for measure in results]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


async def main() -> int:
    known = {scenario.__name__: scenario for scenario in scenarios.PEERS}
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--only", nargs="+", choices=list(known), default=list(known))
    parser.add_argument("--repeat", type=int, default=5, help="how often to time Perdure and the floor")
    options = parser.parse_args()
    (out := ROOT / "benchmarks/out").mkdir(exist_ok=True)
    results: Results = defaultdict(lambda: defaultdict(list))
    failures = []
    for scenario in map(known.__getitem__, options.only):
        peers = [peer for peer in options.peers if peer in scenarios.PEERS[scenario]]
        # Those whose ratio matters take turns several times, so that noise falls on both alike.
        again = [peer for peer in peers if peer in ("perdure", "released", "floor") and scenario in scenarios.REPEATED]
        for peer in peers + again * (options.repeat - 1):
            try:
                figures = await trial(scenario, peer, out)
            except Exception as error:  # One broken peer should not cost the others their results.
                failures.append(peer)
                print(f"{peer}, {scenario.__name__}: failed: {error!r}", flush=True)
                continue
            print(f"{peer}: {', '.join(f'{value:.3g} {name}' for name, value in figures.items())}", flush=True)
            for measure, value in figures.items():
                results[measure][peer].append(value)
    print(f"\n{table(results, options.peers)}\n\nLogs are in {out}")
    return int("perdure" in failures)


if __name__ == "__main__":
    raise SystemExit(asyncio.run(main()))
