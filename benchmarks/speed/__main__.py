"""One scenario, on each of its peers. It needs Linux. A new peer is peers/NAME.py, listed in scenarios.PEERS."""

import argparse
import asyncio
import statistics
from collections import defaultdict
from pathlib import Path

from . import scenarios
from .rig import ROOT, open_rig
from .workload import HOLD_PAGE

Results = dict[str, dict[str, list[float]]]


async def trial(scenario: scenarios.Scenario, peer: str, out: Path) -> scenarios.Figures:
    async with open_rig(peer, out) as rig:
        rig.env |= scenarios.SETTINGS.get(scenario, {})
        await rig.start_worker()
        await scenarios.complete(rig, "warmup", HOLD_PAGE - 1)
        return await scenario(rig)


def table(results: Results, peers: list[str], base: str | None) -> str:
    def cell(measure: str, peer: str) -> str:
        if not (values := results[measure].get(peer)):
            return ""
        median, bases = f"{statistics.median(values):.3g}", results[measure].get(base or "")
        if not bases or peer == base:
            return f"{median} (from {min(values):.3g} to {max(values):.3g})" if len(values) > 1 else median
        if len(values) == 1:
            return f"{median} ({values[0] / statistics.median(bases):.2f} ×)"
        ratios = [value / each for value, each in zip(values, bases, strict=False)]
        return f"{median} ({statistics.median(ratios):.2f} ×, from {min(ratios):.2f} to {max(ratios):.2f})"

    rows = [["Measure", *peers], ["---"] * (len(peers) + 1)]
    rows += [[measure, *(cell(measure, peer) for peer in peers)] for measure in results]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


async def main() -> int:
    known = {scenario.__name__: scenario for scenario in scenarios.PEERS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("scenario", choices=list(known))
    parser.add_argument("--peers", nargs="+", help="only these")
    options = parser.parse_args()
    scenario, out = known[options.scenario], ROOT / "benchmarks/out/logs"
    out.mkdir(parents=True, exist_ok=True)
    peers = [peer for peer in scenarios.PEERS[scenario] if peer in (options.peers or [peer])]
    base, times = scenarios.REPEATED.get(scenario, (None, 1))
    results: Results = defaultdict(lambda: defaultdict(list))
    failures = []
    # Those whose ratio matters take turns several times, so that noise falls on both alike.
    for peer in peers + [each for each in peers if each in ("perdure", base)] * (times - 1):
        try:
            figures = await trial(scenario, peer, out)
        except Exception as error:  # One broken peer should not cost the others their results.
            failures.append(peer)
            print(f"{peer} failed: {error!r}. Its logs are in {out}", flush=True)
            continue
        for measure, value in figures.items():
            results[measure][peer].append(value)
    print(table(results, peers, base))
    return int(not {"perdure", base}.isdisjoint(failures))


if __name__ == "__main__":
    raise SystemExit(asyncio.run(main()))
