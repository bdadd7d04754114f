"""Reaching Temporal: the cluster that its standard settings name, or else the embedded server."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote

from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest, DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime
from temporalio.service import RPCError, RPCStatusCode

from perdure.errors import PerdureError, Unavailable
from perdure.hosts import note_temporal
from perdure.protocol.commands import Signal
from perdure.protocol.payloads import DATA_CONVERTER
from perdure.protocol.status import SEARCH_ATTRIBUTES
from perdure.store.database import Database
from perdure.threads import in_thread

from .own_settings import VARIABLE, OwnSettings, own_settings
from .server import EmbeddedServer

RPC_TIMEOUT = timedelta(seconds=10)
OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_CONNECT_SECONDS = 5
_PROOF = "perdure"


@dataclass
class Connection:
    client: Client
    address: str
    ui: str | None
    embedded: EmbeddedServer | None
    own: OwnSettings | None

    async def check_codec(self, database: Database, *, renews: bool = False) -> None:
        """A shell with no codec must not send a task in the clear, nor one with a wrong key what nobody can read.

        So the store keeps a payload as the workers' codec wrote it. A worker `renews` that, so a key can be changed.
        """
        converter, proof = self.client.data_converter, await in_thread(database.codec_proof)
        if not (proof or converter.payload_codec):
            return
        try:
            fresh = await converter.encode([_PROOF])
            if await converter.decode([Payload.FromString(proof)] if proof else fresh) != [_PROOF]:
                raise ValueError("it gives back something else")
        except Exception as error:
            raise wrong_codec(self.client, error) from None
        if converter.payload_codec and (renews or not proof):
            await in_thread(database.keep_codec_proof, fresh[0].SerializeToString())

    def link(self, run_id: str) -> str | None:
        return self.page("workflows", run_id)

    def page(self, *path: str) -> str | None:
        return self.ui and "/".join([self.ui, "namespaces", self.client.namespace, *(quote(p, safe="") for p in path)])

    async def cluster(self) -> str | None:
        """The namespace's own id, which no other cluster or namespace has."""
        with suppress(RPCError):
            request = DescribeNamespaceRequest(namespace=self.client.namespace)
            return (
                await self.client.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)
            ).namespace_info.id
        return None

    async def is_searchable(self) -> bool:
        """Whether our search attributes are registered. Writing one that is not would block a run for good."""
        with suppress(RPCError):
            query = " AND ".join(f"{name} = ''" for name in SEARCH_ATTRIBUTES)
            await self.client.count_workflows(query, rpc_timeout=RPC_TIMEOUT)
            return True
        return False


async def connect(*, start: bool = True, runtime: Runtime | None = None, identity: str | None = None) -> Connection:
    """Unless `start`, an embedded server that is down stays down."""
    try:
        settings = ClientConfig.load_client_connect_config()
    except (RuntimeError, ValueError) as error:
        raise PerdureError(f"Temporal's client settings are wrong: {error}") from None
    own = own_settings()
    embedded, ui = None, os.environ.get("PERDURE_UI_URL", "").rstrip("/") or None
    if not settings.get("target_host"):
        embedded = EmbeddedServer()
        server = await in_thread(embedded.start) if start else embedded.known()
        if not server.process():
            raise Unavailable("The embedded Temporal server is not running. Start it: perdure server start")
        settings, ui = {"target_host": server.address}, server.ui
    address, settings["plugins"] = settings["target_host"], own.client_plugins if own else []
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(**settings, data_converter=DATA_CONVERTER, runtime=runtime, identity=identity)
    except (RuntimeError, ValueError, TimeoutError) as error:
        cause = "the connection was refused" if "refused" in str(error).lower() else str(error)[:200] or "no answer"
        hint = (
            "Try: perdure server stop" if embedded else "Start it, or unset TEMPORAL_ADDRESS to use the embedded one."
        )
        raise Unavailable(f"Cannot reach Temporal at {address}: {cause}. {hint}") from None
    if not ui and address.endswith((".tmprl.cloud:7233", ".api.temporal.io:7233")):
        ui = "https://cloud.temporal.io"
    note_temporal(address, ui)
    return Connection(client, address, ui, embedded, own)


def wrong_codec(temporal: Client, error: Exception) -> PerdureError:
    has_one = temporal.data_converter.payload_codec
    problem = f"the one here fails, as with a wrong key: {error!r}" if has_one else "none is set"
    return PerdureError(
        f"This store's runs go to Temporal through a codec, and {problem}. Set {VARIABLE} and its key as they "
        "are for the workers."
    )


async def is_open(temporal: Client, workflow_id: str | None) -> bool:
    """Raises `RPCError` if Temporal cannot say."""
    with unless_gone():
        if workflow_id:
            return (await temporal.get_workflow_handle(workflow_id).describe(rpc_timeout=RPC_TIMEOUT)).status in OPEN
    return False


async def send_signal(temporal: Client, run_id: str, signal: Signal) -> None:
    await temporal.get_workflow_handle(run_id).signal(signal.kind, signal, rpc_timeout=RPC_TIMEOUT)


async def delete_history(temporal: Client, workflow_id: str, execution: str) -> None:
    """One that is gone already is no error."""
    request = DeleteWorkflowExecutionRequest(
        namespace=temporal.namespace, workflow_execution=WorkflowExecution(workflow_id=workflow_id, run_id=execution)
    )
    with unless_gone():
        await temporal.workflow_service.delete_workflow_execution(request, timeout=RPC_TIMEOUT)


def literal(text: str) -> str:
    """The text as a value in a query of Temporal's lists."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


@contextmanager
def unless_gone() -> Iterator[None]:
    """Passes over a workflow that Temporal does not know, or that takes no more signals."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
