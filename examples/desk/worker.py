"""The desk's worker: python -m examples.desk.worker"""

import asyncio
import signal
from pathlib import Path

from examples.desk.shop import Shop
from perdure import load_agent, serve


async def main() -> None:
    ending = asyncio.Event()
    async with serve(load_agent(Path(__file__).with_name("agent.toml")), deps=Shop(Path("shop.db"))):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ending.set)
        print("worker ready", flush=True)
        await ending.wait()


if __name__ == "__main__":
    asyncio.run(main())
