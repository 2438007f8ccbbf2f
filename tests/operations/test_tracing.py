import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.api.conftest import connect, ok
from tests.support.api_server import serve
from tests.support.cluster import clean_environment, until

TRACED = """
import os
from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
span = provider.get_tracer("test").start_as_current_span
"""
TOOL = """
with span("inside", propagate.extract({"traceparent": os.environ["TRACEPARENT"]})):
    while not os.path.exists("go"):
        __import__("time").sleep(0.02)
"""
AGENT = """
import sys, reprieve
with span("agent"), reprieve.Client() as client, client.start_run() as run:
    job = run.call("shell", {"command": f"{sys.executable} tool.py"}, soft=0.2)
    open("go", "w").close()
    assert run.wait(job.id).status == "succeeded"
"""


@pytest.fixture
def collector():
    spans = {}

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            scopes = [scope for resource in sent.resource_spans for scope in resource.scope_spans]
            spans.update({span.name: span for scope in scopes for span in scope.spans})
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


def test_one_trace_joins_the_agent_the_job_and_the_tool_also_over_http(collector, cluster):
    (endpoint, spans), stack = collector, cluster()
    otel = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    stack.worker("shell", env=otel)
    (stack.folder / "tool.py").write_text(TRACED + TOOL)
    subprocess.run(
        [sys.executable, "-c", TRACED + AGENT], cwd=stack.folder, env=stack.environment() | otel, check=True
    )
    until(lambda: len(spans) == 4)
    call = spans["execute_tool shell"]
    assert {span.trace_id for span in spans.values()} == {call.trace_id}
    assert call.parent_span_id == spans["agent"].span_id
    assert spans["inside"].parent_span_id == spans["queue"].parent_span_id == call.span_id
    assert [event.name for event in call.events] == ["promoted", "completed"]
    assert "gen_ai.tool.call.id" not in attributes_of(call)

    trace, parent = "1" * 32, "2" * 16
    stack.worker("file", env=otel)
    with connect(serve(stack)) as api:
        run = ok(api.post("/runs"))["id"]
        body = {"name": "read_file", "arguments": {"path": "tool.py"}, "call_id": "toolu_1"}
        ok(api.post(f"/runs/{run}/tool-calls", json=body, headers={"traceparent": f"00-{trace}-{parent}-01"}))
    call = until(lambda: spans.get("execute_tool read_file"))
    assert (call.trace_id.hex(), call.parent_span_id.hex()) == (trace, parent)
    assert attributes_of(call)["gen_ai.tool.call.id"] == "toolu_1"


def attributes_of(span):
    return {each.key: each.value.string_value for each in span.attributes}


def test_nothing_is_imported_unless_it_is_configured():
    code = "import sys, reprieve, reprieve_workers.runtime.runtime; reprieve.AsyncClient(); "
    code += "assert 'opentelemetry' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], env=clean_environment(), check=True)
