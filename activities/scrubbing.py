"""What a person sent reaches each activity through the workflow, which knows no secrets. They are masked here."""

from typing import Any

from pydantic import BaseModel
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from perdure.masking import Secrets
from perdure.protocol.activities import CallInput
from perdure.protocol.text import map_text


class Scrubbing(Interceptor):
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Scrubbed(next, self._secrets)


class _Scrubbed(ActivityInboundInterceptor):
    def __init__(self, inner: ActivityInboundInterceptor, secrets: Secrets) -> None:
        super().__init__(inner)
        self._secrets = secrets

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        input.args = list(map(self._scrub, input.args))
        return await super().execute_activity(input)

    def _scrub(self, job: BaseModel) -> BaseModel:
        if not self._secrets.are_in(job.model_dump_json(exclude_defaults=True).encode()):
            return job
        scrubbed = job.model_validate(map_text(job.model_dump(exclude_defaults=True), self._secrets.scrub))
        if isinstance(job, CallInput) and isinstance(scrubbed, CallInput):
            scrubbed.call = job.call  # Arguments are never changed. The gate refuses those with a secret.
        return scrubbed
