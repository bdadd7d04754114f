"""What the Temporal UI and OpenTelemetry are told."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client

from perdure.testing import Stack, call, until
from tests.helpers import handle, histories, page, pages, waiting_for


async def test_the_timeline_details_and_search_attributes_tell_the_story(stack):
    stack.model.replies(call("write_file", path="config.yaml", content="x"), call("ask_user", question="``` ![x](y)"))
    await stack.serve()
    run = await stack.submit("Mend the config")
    await waiting_for(run, "question")
    [history] = await histories(stack, run.id)
    assert '"1 · write_file config.yaml"' in [event.user_metadata.summary.data.decode() for event in history.events]
    temporal = (await stack.client.backend.connection()).client
    plain = await Client.connect(temporal.service_client.config.target_host)
    about = await plain.get_workflow_handle(run.id).query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    for part in (
        "waiting for question",
        "Mend the config",
        "2/90 steps",
        "`resume` with the answer",
        "````\n",
    ):
        assert part in about.current_details
    assert all(signal.description for signal in about.definition.signal_definitions)
    assert (await (await handle(stack, run.id)).query("status"))["waiting_for"] == "question"

    async def found():
        query = f"PerdureAgent='{stack.name}' AND PerdureStatus='waiting' AND PerdureWaitingFor='question'"
        return [each.id async for each in temporal.list_workflows(query)] == [run.id]

    await until(found)


async def test_the_timeline_names_each_read(stack):
    stack.model.script = pages(3)
    await stack.serve(tools=[page])
    [history] = await histories(stack, (await stack.run()).id)
    shown = [each for each in history.events if each.HasField("activity_task_scheduled_event_attributes")]
    assert all(f"page {n}" in str([each.user_metadata.summary.data for each in shown]) for n in (1, 2, 3))


async def test_runs_work_where_the_search_attributes_are_not_registered(stack, monkeypatch):
    request = RegisterNamespaceRequest(namespace=stack.name, workflow_execution_retention_period={"seconds": 86400})
    await (await stack.client.backend.connection()).client.workflow_service.register_namespace(request)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", stack.name)
    stack.model.replies("done")
    async with Stack(stack.folder, stack.model) as other:
        await other.serve()
        assert not await (await other.client.backend.connection()).is_searchable()
        assert (await other.run()).answer == "done"


async def test_a_run_is_one_trace_in_the_genai_conventions(stack, monkeypatch):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(span for each in export.resource_spans for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
        stack.model.script = pages(1)
        async with Stack(stack.folder, stack.model) as traced:
            await traced.serve(tools=[page])
            await traced.run()
        collector.shutdown()
    *inner, root = spans
    assert [span.name for span in spans] == [
        "chat scripted",
        "execute_tool page",
        "chat scripted",
        f"invoke_agent {traced.name}",
    ]
    assert {(span.trace_id, span.parent_span_id) for span in inner} == {(root.trace_id, root.span_id)}
    attributes = {each.key: each.value for each in inner[0].attributes}
    assert attributes["gen_ai.usage.input_tokens"].int_value == stack.model.requests[0].tokens
