"""One firing of a schedule."""

from temporalio import workflow


@workflow.defn(name="PerdureFiring")
class Firing:
    @workflow.run
    async def run(self) -> None:
        raise NotImplementedError
