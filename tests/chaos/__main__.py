import argparse
import json

from .trial import trial

parser = argparse.ArgumentParser(prog="make chaos ARGS=")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--runs", type=int, default=200)
parser.add_argument("--faults", type=int, default=300)
parser.add_argument("--upgraded", type=int, default=16, help="how many runs begin on the last release")
parser.add_argument("--sabotage", action="store_true", help="break the claim, to see the judge find repeated effects")
report = trial(**vars(parser.parse_args()))
print(json.dumps(report, indent=2))
raise SystemExit(bool(report["problems"]))
