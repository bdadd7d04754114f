"""Hosts one peer. Each stdin line is a JSON list of tasks to run at once; each stdout line, their answers."""

import asyncio
import importlib
import json
import os
import sys

from benchmarks.speed.peers import Run, Task


async def attempt(run: Run, task: Task) -> str:
    try:
        return await run(task)
    except Exception as error:
        chain: list[str] = []
        cause: BaseException | None = error
        while cause is not None:
            chain.append(f"{type(cause).__name__}: {str(cause)[:300]}")
            cause = cause.__cause__
        return " <- ".join(chain)


async def main(peer: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the libraries print goes to the log
    async with importlib.import_module(f"benchmarks.speed.peers.{peer}").serve() as run:
        print("[]", file=replies)  # ready
        while line := await asyncio.to_thread(sys.stdin.readline):
            answers = await asyncio.gather(*(attempt(run, Task(*task)) for task in json.loads(line)))
            print(json.dumps(answers), file=replies)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
