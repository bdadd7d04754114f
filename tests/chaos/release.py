"""The last release, as the version that a trial starts on."""

import json
import os
import subprocess
import sys
import time

from benchmarks.release import install_release

SUBMIT = """
import asyncio, json, sys
from perdure import Client

async def main():
    async with await Client.connect() as client:
        for task, steps in json.loads(sys.argv[2]):
            await client.submit(task, id=task.split()[0], steps=steps, agent=sys.argv[1])

asyncio.run(main())
"""


def begin_on_release(folder, agent, cases):
    """Start these runs on two released workers. In mid-run, one gets SIGTERM and the other kill -9."""
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(install_release(folder))}}
    tasks = json.dumps([(case.task, case.budget) for case in cases])
    subprocess.run([sys.executable, "-c", SUBMIT, agent, tasks], check=True, **options)
    workers = [
        subprocess.Popen([sys.executable, "-m", "perdure", "worker"], stderr=subprocess.DEVNULL, **options)
        for _ in range(2)
    ]
    try:
        deadline, ledger = time.monotonic() + 120, folder / "ledger"
        while not ledger.exists() or len(ledger.read_text().split()) < len(cases) // 2:
            assert time.monotonic() < deadline, "The released workers did no work."
            time.sleep(0.1)
        workers[0].kill()
        workers[1].terminate()
        workers[1].wait(60)
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
