"""Conversations on a cluster that evicts pods and loses nodes."""

import json

import pytest

from tests.support import cluster
from tests.support.cluster import allow_egress, needs_cluster
from tests.support.service import Service
from tests.support.waiting import until

pytestmark = needs_cluster


@pytest.fixture
def service(services):
    return services(backend="kubernetes", **cluster.SETTINGS)


@pytest.fixture
def on_silent_node(service, client, name):
    """A conversation whose pod is on a node with no kubelet. Gives it, and the pod."""
    node = name.replace("_", "-")
    cluster.create("Node", node, spec={"unschedulable": True})
    try:
        client.profiles.put(name, kubernetes={"node_selector": {"example.com/none": "x"}})
        with service.http() as http:
            http.post("/v1/conversations?wait=0", json={"id": name, "profile": name}).raise_for_status()
        conversation = client.attach(name)
        pod = until(lambda: conversation.refresh().sandbox.id)
        cluster.create("Binding", pod, target={"kind": "Node", "name": node})
        yield conversation, pod
    finally:
        cluster.kubectl("delete", "node", node)


def test_an_evicted_pod_is_replaced_on_the_same_claim(client):
    with client.conversation(delete=True) as conversation:
        conversation.run("echo a > one; echo b > ~/two")
        before = conversation.refresh()
        metadata = cluster.get("pod", before.sandbox.id)["metadata"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": before.sandbox.id}}
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{before.sandbox.id}/eviction"
        cluster.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))
        until(lambda: conversation.refresh().sandbox.generation == 2)
        seen = conversation.run("cat one ~/two")
        assert (seen.stdout, conversation.refresh().workspace) == ("a\nb\n", before.workspace)
        assert "EvictionByEvictionAPI" in seen.reset.cause
        assert not cluster.get("pod", before.sandbox.id)


def test_a_policy_that_comes_late_delays_a_conversation_and_does_not_fail_it(namespace, name):
    allow_egress(namespace, {"ports": [{"port": 10250}]})
    with (
        Service(backend="kubernetes", kubernetes_namespace=namespace, **cluster.SETTINGS) as service,
        service.client() as client,
        service.http() as http,
    ):
        http.post("/v1/conversations?wait=0", json={"id": name}).raise_for_status()
        conversation = client.attach(name)
        until(lambda: "does not isolate" in (conversation.refresh().reason or ""))
        cluster.kubectl("delete", "networkpolicy", "hole", "-n", namespace)
        assert conversation.run("echo hi").stdout == "hi\n"


def test_a_pod_on_a_silent_node_has_no_successor_and_no_receipt_until_an_operator_attests(on_silent_node):
    conversation, pod = on_silent_node
    cluster.kubectl("delete", "pod", pod, "--force", "--wait=false")
    until(lambda: "has not reported" in (conversation.refresh().reason or ""))
    label = f"sandbox-orchestrator/workspace={conversation.info.workspace.id}"
    assert cluster.kubectl("get", "pods", "-l", label, "-o", "name") == f"pod/{pod}"

    conversation.cancel(wait=False)
    receipt = until(lambda: conversation.refresh().teardown)
    assert (conversation.info.state, receipt.verified) == ("cancelling", False)
    assert {check.name for check in receipt.checks if not check.ok} == {"sandbox_absent", "processes_gone"}

    cluster.drop_finalizer(f"pod/{pod}")
    receipt = conversation.delete().teardown
    assert receipt.verified
    assert "operator" in {check.name: check.detail for check in receipt.checks}["processes_gone"]
