"""A run for each row of a file."""

from temporalio import workflow


@workflow.defn(name="PerdureBatch")
class Batch:
    @workflow.run
    async def run(self) -> None:
        raise NotImplementedError
