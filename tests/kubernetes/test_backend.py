"""What the kubernetes backend promises beyond tests/backends/test_contract.py."""

import asyncio
import json
import socket

import pytest

from orchestrator.backends.base import NoAnswer
from orchestrator.backends.kubernetes import manifest
from orchestrator.backends.kubernetes.backend import KubernetesBackend
from orchestrator.backends.kubernetes.status import NotIsolated
from orchestrator.config import Settings
from orchestrator.errors import ConfigError, EngineUnavailable, IdentityMismatch, SandboxFailed
from orchestrator.models.profiles import KubernetesOptions
from tests.support import cluster
from tests.support.cluster import allow_egress, needs_cluster
from tests.support.images import BARE_IMAGE, needs_bare_image
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio


async def told_while_starting(rig, spec, words):
    notes = []
    starting = asyncio.create_task(rig.backend.start(spec, await rig.backend.create(spec), notes.append))
    await eventually(lambda: starting.result() if starting.done() else any(words in note for note in notes))
    assert not starting.done()
    starting.cancel()


@needs_cluster
async def test_a_workspace_starts_from_the_image_once_and_the_image_is_pinned(rig):
    first = await rig.boot(workdir="/usr/share/git-core")
    assert await first.out("find . ! -user sandbox; test -x templates/hooks/update.sample && echo ok") == "ok"
    await first.out("rm -r ./*; mkdir -m 700 private")
    await rig.remove(first.sandbox)
    second = await rig.boot(first.successor(image="example.com/the-tag-has-moved"))
    assert await second.out("stat -c '%n %a' *") == "private 700"
    assert "sha256:" in second.sandbox.image_digest == first.sandbox.image_digest


@needs_cluster
@needs_bare_image
async def test_an_image_with_no_libc_runs_with_the_profiles_options(rig):
    default = cluster.get("storageclass")["items"][0]["metadata"]["name"]
    options = KubernetesOptions(
        requests={"cpu": "20m"},
        storage_class=default,
        node_selector={"kubernetes.io/os": "linux"},
        tolerations=[{"key": "a", "operator": "Exists", "effect": "NoExecute", "toleration_seconds": 5}],
        pull_secrets=["registry"],
    )
    box = await rig.boot(image=BARE_IMAGE, workdir="/w $(HOME) $$", kubernetes=options)
    assert await box.out("pwd; whoami; touch a; kill -TERM 1; sleep 0.2") == "/w $(HOME) $$\nsandbox"
    spec = cluster.get("pod", box.sandbox.id)["spec"]
    assert spec["containers"][0]["resources"]["requests"]["cpu"] == "20m"
    assert (spec["nodeSelector"], spec["imagePullSecrets"]) == (options.node_selector, [{"name": "registry"}])
    assert {"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5} in spec[
        "tolerations"
    ]


@needs_cluster
async def test_a_sandbox_reaches_no_neighbour_and_has_no_token(rig):
    one, two = await asyncio.gather(rig.boot(), rig.boot())
    address = cluster.get("pod", two.sandbox.id)["status"]["podIP"]
    knock = f"timeout 1 bash -c ': < /dev/tcp/{address}/{manifest.PORT}'"
    assert [(await box.run(knock)).exit_code == 0 for box in (two, one)] == [True, False]
    assert await one.out("ls -A /var/run/secrets /.sandbox/claim 2>/dev/null; true") == ""


@needs_cluster
async def test_a_claim_with_our_labels_and_another_volume_is_a_mismatch(rig):
    box = await rig.boot()
    await rig.remove(box.sandbox)
    rig.replace_workspace(box.spec, cluster.get("pvc", box.spec.workspace_name)["metadata"]["labels"])
    with pytest.raises(IdentityMismatch, match="replaced: its volume holds no workspace"):
        await rig.boot(box.successor())


@needs_cluster
@pytest.mark.parametrize("port", [10250, 6443], ids=["node", "canary"])
async def test_no_sandbox_starts_unisolated_until_the_operator_opts_out(namespace, open_rig, port):
    allow_egress(namespace, {"ports": [{"port": port}]})
    strict = await open_rig(kubernetes_namespace=namespace)
    lax = await open_rig(kubernetes_namespace=namespace, kubernetes_allow_unenforced_network_policy=True)
    refusal, box = await asyncio.gather(strict.boot(), lax.boot(), return_exceptions=True)
    assert isinstance(refusal, NotIsolated)
    assert "kubernetes_allow_unenforced_network_policy" in str(refusal)
    assert (":10250" in str(refusal)) == (port == 10250)
    assert await box.out("echo hi") == "hi"
    assert not {check.name: check.ok for check in await lax.backend.diagnose()}["isolation"]


@needs_cluster
async def test_a_canary_that_is_down_proves_nothing(open_rig):
    with socket.socket() as canary:
        canary.bind((cluster.HOST_IP, 0))
        rig = await open_rig(kubernetes_canary="{}:{}".format(*canary.getsockname()))
        created = await rig.backend.create(spec := await rig.spec())
        with pytest.raises(EngineUnavailable, match="kubernetes_canary"):
            await rig.start(spec, created)


@needs_cluster
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"node_selector": {"example.com/none": "x"}}, "didn't match Pod's node affinity/selector"),
        ({"requests": {"example.com/gpu": "1"}}, "Insufficient example.com/gpu"),
        ({"storage_class": "no-such-class"}, '"no-such-class" not found'),
    ],
)
async def test_a_pod_that_waits_says_why_in_the_clusters_words(rig, options, words):
    await told_while_starting(rig, await rig.spec(kubernetes=KubernetesOptions(**options)), words)


@needs_cluster
async def test_an_exceeded_quota_is_a_reason_to_wait(namespace, open_rig):
    cluster.kubectl("create", "quota", "none", "-n", namespace, "--hard=pods=0")
    cluster.kubectl("wait", "quota/none", "-n", namespace, "--for=jsonpath={.status.hard.pods}=0")
    rig = await open_rig(kubernetes_namespace=namespace)
    with pytest.raises(EngineUnavailable, match="exceeded quota: none") as refusal:
        await rig.backend.create(await rig.spec())
    assert not isinstance(refusal.value, NoAnswer)


@needs_cluster
async def test_root_needs_a_namespace_that_allows_it(namespace, open_rig):
    rig = await open_rig(kubernetes_namespace=namespace)
    with pytest.raises(SandboxFailed, match="violates PodSecurity"):
        await rig.boot(user="root")
    cluster.kubectl(
        "label", "--overwrite", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline"
    )
    box = await rig.boot(user="root")
    assert await box.out("useradd other && touch a && chown other a && echo $(whoami) ~") == "root /root"


@needs_cluster
async def test_a_restored_namespace_can_take_the_identity_of_the_original(namespace, open_rig):
    original = await (await open_rig()).backend.identity()
    assert await (await open_rig(kubernetes_namespace=namespace)).backend.identity() != original
    cluster.kubectl("annotate", "namespace", namespace, f"sandbox-orchestrator/identity={original}")
    assert await (await open_rig(kubernetes_namespace=namespace)).backend.identity() == original


async def test_an_api_server_that_is_down_is_unavailable_and_never_an_absence(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "users": [{"name": "a", "user": {"token": "none"}}],
            "clusters": [{"name": "a", "cluster": {"server": url}}],
        }
        (path := tmp_path / "config").write_text(json.dumps(config))
        backend = await KubernetesBackend.open(Settings(state_dir=tmp_path, kubernetes_config=path), "ours")
        with pytest.raises(EngineUnavailable, match=url) as refusal:
            await backend.observe("sbx")
        await backend.close()
    assert (type(refusal.value), backend.urls) == (EngineUnavailable, (url,))


@pytest.mark.parametrize("content", [None, "", "a: [", "a: b", "just text"])
async def test_a_bad_kubeconfig_is_named(tmp_path, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(ConfigError, match=str(path)):
        await KubernetesBackend.open(Settings(state_dir=tmp_path, kubernetes_config=path), "ours")
