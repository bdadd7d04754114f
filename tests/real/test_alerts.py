"""The alert rules, in Prometheus."""

import shutil
import subprocess
from contextlib import suppress

import httpx2
import pytest
import yaml

from perdure.hosting.programs import program
from perdure.hosting.server import free_port
from perdure.testing import call, until
from tests.helpers import ROOT

pytestmark = pytest.mark.real

RULES = ROOT / "deploy/alerts.yaml"
TOOLS = """
from perdure import OutcomeUnknown, tool

@tool
def pay() -> str:
    raise OutcomeUnknown
"""
QUIET = {
    "perdure_unknown_outcomes": "0x40",
    "perdure_oldest_wait_seconds": "600x40",
    'perdure_oldest_queued_seconds{kind="activity",': "5x40",
    'perdure_oldest_queued_seconds{kind="delivery",': "600x40",
    "perdure_late_notices": "0x40",
    "perdure_notices_given_up_total": "3x40",
    "perdure_spent_today_usd": "150x40",
    "perdure_daily_cap_usd": "500x40",
    "perdure_failed_sweeps_total": "3x40",
}
CAUSES = {
    "": {},
    "PerdureHasNoWorker": {"perdure_unknown_outcomes": "0x10 stale"},
    "PerdureOutcomeUnknown": {"perdure_unknown_outcomes": "1x40"},
    "PerdureRunWaitsLong": {"perdure_oldest_wait_seconds": "20000x40"},
    "PerdureWorkQueues": {'perdure_oldest_queued_seconds{kind="activity",': "200x40"},
    "PerdureDeliveryIsHeld": {'perdure_oldest_queued_seconds{kind="delivery",': "4000x40"},
    "PerdureNoticesAreLate": {"perdure_late_notices": "1x40"},
    "PerdureNoticeWasGivenUp": {"perdure_notices_given_up_total": "0x10 1x30"},
    "PerdureDailyCapIsNear": {"perdure_spent_today_usd": "450x40"},
    "PerdureSpendsWithNoCap": {"perdure_daily_cap_usd": "_"},
    "PerdureSweepsFail": {"perdure_failed_sweeps_total": "0+12x40"},
}


def test_each_rule_has_a_case():
    assert {rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]} == CAUSES.keys() - {""}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")
@pytest.mark.parametrize("alert", CAUSES)
def test_each_cause_fires_its_alert_and_no_other(alert, tmp_path):
    series = [
        {"series": name + "{" * ("{" not in name) + 'queue="desk"}', "values": values}
        for name, values in (QUIET | CAUSES[alert]).items()
    ]
    firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "30m"}
    firing["exp_samples"] = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * bool(alert)
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (file := tmp_path / "case.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_prometheus_scrapes_a_worker_and_tells_of_an_unknown_outcome(stack):
    def firing():
        with suppress(httpx2.HTTPError, ValueError):
            alerts = httpx2.get(f"http://{address}/api/v1/alerts", trust_env=False).json()["data"]["alerts"]
            return [(each["labels"]["alertname"], each["labels"]["queue"]) for each in alerts]
        return None

    stack.model.replies(call("pay"))
    stack.write_agent('tools = ["tools.py"]', TOOLS)
    await stack.start("worker", "--metrics", worker := f"127.0.0.1:{free_port()}").ready()
    assert (await stack.run()).waiting_for == "unknown_effect"
    settings = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [str(RULES)]}
    settings["scrape_configs"] = [{"job_name": "perdure", "static_configs": [{"targets": [worker]}]}]
    (stack.folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    argv = [program("prometheus", "prometheus"), "--web.listen-address", address := f"127.0.0.1:{free_port()}"]
    with subprocess.Popen(argv, cwd=stack.folder) as prometheus:
        try:
            assert await until(firing) == [("PerdureOutcomeUnknown", stack.name)]
        finally:
            prometheus.kill()
