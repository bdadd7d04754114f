"""Your own Temporal workflow, with an agent run as its child. It imports nothing of Perdure's.

A worker takes runs from other workflows only on a server that you name, and so trust:

perdure server start && export TEMPORAL_ADDRESS=127.0.0.1:7233
perdure worker --agent examples/parent_workflow
python examples/parent_workflow/main.py "The shop is down"
"""

import asyncio
import sys
import uuid

from temporalio import workflow
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker


@workflow.defn
class Ticket:
    @workflow.run
    async def run(self, text: str) -> str:
        status = await workflow.execute_child_workflow(
            "AgentRun", {"task": text, "steps": 5}, id=f"{workflow.info().workflow_id}-triage", task_queue="triage"
        )
        is_calm = status["status"] == "completed" and status["output"]["urgency"] == "low"
        return "queue it" if is_calm else "page someone"


async def main(text: str) -> None:
    client = await Client.connect(**{"target_host": "127.0.0.1:7233", **ClientConfig.load_client_connect_config()})
    async with Worker(client, task_queue="tickets", workflows=[Ticket]):
        print(
            await client.execute_workflow(Ticket.run, text, id=f"ticket-{uuid.uuid4().hex[:8]}", task_queue="tickets")
        )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
