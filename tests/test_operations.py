"""Metrics, the service's log, and traces."""

import json
import logging
import socket
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from orchestrator import logs
from orchestrator.secrets.masking import Masker
from tests.support.conversations import begin
from tests.support.leaks import holds_planted, plant
from tests.support.receiver import receiver
from tests.support.service import Service
from tests.support.waiting import until

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def exports():
    return []


@pytest.fixture(scope="module")
def service(exports):
    with (
        receiver(lambda request: exports.append((request.path, request.body))) as url,
        Service(log_format="json", otlp_endpoint=url, env={"OTEL_BSP_SCHEDULE_DELAY": "50"}) as service,
    ):
        yield service


def test_metrics_need_an_admin_or_a_monitor_who_can_do_nothing_else(service, client):
    monitor, user = client.keys.create("prometheus", role="monitor").key, client.keys.create("someone").key
    with client.conversation(delete=True) as conversation, service.http(monitor) as http:
        assert http.get("/metrics").status_code == 200
        assert http.get(f"/v1/conversations/{conversation.id}").status_code == 404
        for path in ("/v1/conversations", "/v1/secrets", "/v1/profiles", "/v1/keys", "/v1/snapshots"):
            assert http.get(path).status_code == 403
    for key, status in ((user, 403), ("wrong", 401)):
        with service.http(key) as http:
            assert http.get("/metrics").status_code == status


def test_metrics_follow_a_conversation_from_its_pool_to_its_receipt(service, client, name):
    before = service.metrics()
    client.profiles.put(name, warm=1)
    until(lambda: service.metrics().get(f"pool_ready {name}") == 1)
    with client.conversation(profile=name, delete=True) as warm, client.conversation(delete=True):
        begin(warm, "true")
        last = [warm.submit({"kind": "read", "path": "missing"}) for _ in range(2)][-1]
        warm.send("hello")
        busy = service.metrics()
        assert (busy["actions_running"], busy["actions_queued"], busy["messages_queued"]) == (1, 2, 1)
        assert (busy["conversations running"], busy[f"pool_wanted {name}"]) == (2, 1)
        warm.upload(b"", "go")
        warm.observe(last)
    client.profiles.delete(name)
    after = service.metrics()
    expected = {
        "action_seconds_count run ok": 1,
        "action_seconds_count read error": 2,
        "action_wait_seconds_count": 3,
        "start_seconds_count warm": 1,
        "start_seconds_count cold": 1,
        "teardown_seconds_count": 2,
    }
    assert {key: after[key] - before.get(key, 0) for key in expected} == expected
    assert after["conversations running"] == after["actions_queued"] == 0


@pytest.mark.parametrize(("request_", "step"), [("cancel", "finish"), ("delete", "delete")])
def test_a_last_step_is_counted_when_nobody_waits_for_it(request_, step):
    with Service() as fresh, fresh.client() as client:
        getattr(client.create(), request_)(wait=False)
        until(lambda: fresh.metrics().get(f"step_seconds_count ok {step}") == 1)


def test_each_log_line_is_json_and_names_its_conversation(service, client):
    with client.conversation(delete=True) as conversation:
        conversation.pause()
    records = [json.loads(line) for line in service.log.splitlines()]
    states = [record["state"] for record in records if record.get("conversation") == conversation.id]
    assert states == ["running", "paused", "cancelling", "cancelled"]


@pytest.mark.parametrize("as_json", [True, False])
def test_a_log_record_hides_secrets_and_cannot_forge_another(as_json):
    value, formatter = plant() + '"\n\\é', logs.Formatter(as_json=as_json)
    formatter.mask = Masker().extended([("TOKEN", value)]).mask_text
    try:
        raise ValueError(value)
    except ValueError:
        message = f"{value}\n2027-01-01 ERROR forged \x1b[2J\r"
        text = formatter.format(logging.makeLogRecord({"msg": message, "exc_info": sys.exc_info()}))
    assert not holds_planted(text)
    assert not {"\x1b", "\r"} & set(text)
    assert "forged" in text
    assert "ValueError" in text
    assert all(line.startswith("  ") for line in text.splitlines()[1:])


def test_spans_join_the_callers_trace_and_hold_no_content(service, exports, name):
    def spans():
        requests = (ExportTraceServiceRequest.FromString(body) for _, body in exports)
        found = (s for r in requests for rs in r.resource_spans for ss in rs.scope_spans for s in ss.spans)
        return {span.name: span for span in found if span.trace_id.hex() == TRACE}

    with service.http() as http:
        http.headers["traceparent"] = f"00-{TRACE}-{SPAN}-01"
        http.post("/v1/conversations", json={"id": name}).raise_for_status()
        action = {"kind": "run", "command": "echo private-words; sleep .1"}
        http.post(f"/v1/conversations/{name}/actions", json=action).raise_for_status()
        http.delete(f"/v1/conversations/{name}").raise_for_status()
    until(lambda: {"start cold", "step create", "action run", "step remove", "teardown"} <= spans().keys())
    run = spans()["action run"]
    assert run.parent_span_id.hex() == SPAN
    assert run.end_time_unix_nano - run.start_time_unix_nano >= 1e8
    attributes = {attribute.key: attribute.value.string_value for attribute in run.attributes}
    assert attributes == {"conversation": name, "kind": "run", "status": "ok"}
    assert {path for path, _ in exports} == {"/v1/traces"}
    assert not any(b"private-words" in body for _, body in exports)


def test_a_collector_that_never_answers_holds_up_neither_work_nor_exit():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with Service(otlp_endpoint=url, env={"OTEL_BSP_SCHEDULE_DELAY": "1"}) as service:
            with service.client() as client, client.conversation(delete=True) as conversation:
                assert conversation.run("echo hi").stdout == "hi\n"
            service.stop()
            assert service.process.poll() == 0
