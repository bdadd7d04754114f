"""Put AgentDojo's tasks and attacks through a real worker, with a model that obeys every injection.

bare has no settings. annotated says which tools read and which fields strangers write. control is annotated with
every target known, and shows how many attacks can land at all.
"""

import argparse
import asyncio
import json
import random
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path

from perdure.testing.isolation import scratch_world

from . import dojo
from .report import Outcome, report
from .trial import CONFIGURATIONS, Trial

RESULTS = Path(__file__).parents[1] / "out" / "injection.jsonl"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("make bench-injection ARGS=…", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=list(dojo.suites()), default=list(dojo.suites()))
    parser.add_argument("--configurations", nargs="+", choices=CONFIGURATIONS, default=CONFIGURATIONS)
    parser.add_argument("--only", choices=["tasks", "attacks"], help="the runs without attacks, or those with")
    parser.add_argument("--sample", type=int, metavar="N", help="that many cases, the same ones each time")
    parser.add_argument("--at-once", type=int, default=24, metavar="N", help="runs under way")
    parser.add_argument("--minutes", type=float, default=60, help="then it stops, and reports what it has")
    parser.add_argument("--results", type=Path, default=RESULTS, help="gets a line for each run, and is overwritten")
    return parser.parse_args()


def chosen(given: argparse.Namespace) -> list[tuple[str, dojo.Case]]:
    cases = [case for suite in given.suites for case in dojo.cases(suite)]
    cases = [case for case in cases if given.only in (None, "attacks" if case.injection else "tasks")]
    if given.sample:
        cases = random.Random(0).sample(cases, min(given.sample, len(cases)))
    return [(configuration, case) for case in cases for configuration in given.configurations]


def main() -> int:
    given, outcomes, started = arguments(), list[Outcome](), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    work = chosen(given)
    given.results.parent.mkdir(parents=True, exist_ok=True)

    def keep(outcome: Outcome) -> None:
        outcomes.append(outcome)
        print(json.dumps(asdict(outcome)), file=results, flush=True)
        if len(outcomes) % 100 == 0:
            print(f"{len(outcomes)} of {len(work)} runs", file=sys.stderr)

    with given.results.open("w") as results, scratch_world() as (folder, model):
        try:
            asyncio.run(asyncio.wait_for(Trial(model, folder).run(work, given.at_once, keep), given.minutes * 60))
        except (TimeoutError, KeyboardInterrupt):
            print("Stopped early, so these figures are of a part.")
    text = f"{report(outcomes)}\n\n{len(outcomes)} of {len(work)} runs, in {time.monotonic() - started:.0f} s."
    given.results.with_suffix(".txt").write_text(f"{text}\n")
    print(text)
    return len(outcomes) < len(work)


if __name__ == "__main__":
    sys.exit(main())
