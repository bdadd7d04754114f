"""Delivering one notice, apart from the run that it is about."""

from temporalio import workflow


@workflow.defn(name="PerdureNotification")
class Notification:
    @workflow.run
    async def run(self) -> None:
        raise NotImplementedError
