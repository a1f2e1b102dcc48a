import shutil
import socket
import subprocess
from contextlib import contextmanager

import httpx
import pytest
import yaml

from action_executor.protocol import VERSION
from orchestrator import Client
from orchestrator.backends.kubernetes import manifest
from tests.kubernetes.release import CHART, NAME, installed
from tests.support import cluster
from tests.support.waiting import until

needs_helm = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not installed")
needs_nginx = pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
pytestmark = needs_helm

# One location leaves the prefix, and the other strips its own.
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_max_body_size 0; proxy_http_version 1.1;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {{
    listen 127.0.0.1:{port};
    location /sandboxes/ {{ proxy_pass {url}; }}
    location /stripped/ {{ proxy_pass {url}/; }}
  }}
}}
"""


def offline(*arguments):
    return subprocess.run(["helm", *arguments, "--kubeconfig", "/dev/null"], capture_output=True, text=True)


def render(values=""):
    done = offline("template", NAME, CHART, "--set", values)
    assert done.returncode == 0, done.stderr
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(done.stdout) if one}


def answers(url):
    try:
        return httpx.get(f"{url}/healthz", trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def reverse_proxy(url, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX.format(port=port, url=url))
    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            until(lambda: answers(f"http://127.0.0.1:{port}/sandboxes"))
            yield f"http://127.0.0.1:{port}"
        finally:
            nginx.kill()


def test_the_chart_lints_and_is_of_this_release():
    done = offline("lint", "--strict", CHART)
    assert done.returncode == 0, done.stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == VERSION


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("replicas=2", "SQLite takes one replica"),
        ("replica=2", "replica"),
        ("rootPath=no-slash", "rootPath"),
        ("settings.master_key=x", "sets master_key itself"),
        ("sandboxes.namespace=default", "must not be the release's"),
        ("ingress.enabled=true", "ingress.host"),
    ],
)
def test_values_that_cannot_work_are_refused(values, words):
    done = offline("template", NAME, CHART, "--namespace", "default", "--set", values)
    assert done.returncode
    assert words in done.stderr


def test_with_a_database_there_are_replicas_and_no_claim_and_its_url_is_only_in_a_secret():
    made = render("replicas=3,database.url=postgresql://a:hidden@example.com/db")
    assert made["Deployment", NAME]["spec"]["replicas"] == 3
    assert ("PodDisruptionBudget", NAME) in made
    assert ("PersistentVolumeClaim", NAME) not in made
    assert "hidden" not in str(made)


def test_the_charts_policies_are_those_that_a_laptop_makes():
    made = render()
    in_chart = [made["NetworkPolicy", f"{NAME}-{name}"]["spec"] for name in ("closed", "direct")]
    assert in_chart == [policy["spec"] for policy in manifest.network_policies()]


@cluster.needs_cluster
@needs_nginx
@pytest.mark.anyio
@pytest.mark.timeout(480)
async def test_a_release_serves_behind_a_prefix_and_outlasts_upgrade_and_uninstall(tmp_path, open_rig):
    ingress = {"enabled": True, "host": "sandboxes.example.com"}
    with installed(rootPath="/sandboxes", ingress=ingress) as release:
        keys = release.keys
        with reverse_proxy(release.url, tmp_path) as proxy:
            with Client(f"{proxy}/sandboxes", api_key=keys["api-key"]) as client:
                client.secrets.put("TOKEN", "a-secret-value")
                client.profiles.put("ours", secrets=["TOKEN"])
                conversation = client.create(id="kept", profile="ours")
                conversation.upload(content := bytes(range(256)) * 20_000, "a file")
                # It ends only once its output has come through, so a proxy that buffers fails this.
                seen = conversation.run(
                    "V=kept; echo go; until test -e heard; do sleep 0.1; done",
                    timeout=60,
                    on_output=lambda _: conversation.upload(b"", "heard"),
                )
                assert seen.status == "ok"
                assert next(e for e in conversation.events(follow=True) if e.kind == "observation")
                from_outside = await open_rig(kubernetes_namespace=release.sandboxes)
                assert await from_outside.backend.identity() in client.info().checks[0].detail

            release.helm("test", "--timeout", "120s")
            release.apply("upgrade", settings={"max_conversations": 100})
            with Client(f"{proxy}/stripped", api_key=keys["api-key"]) as client:
                assert client.attach("kept").run("echo $V").stdout == "kept\n"

        release.helm("uninstall", "--timeout", "120s")
        until(lambda: not cluster.kubectl("get", "pods", "-n", release.sandboxes, "-o", "name"))
        release.apply("install")
        assert release.keys == keys
        with Client(release.url, api_key=keys["api-key"]) as client:
            conversation = client.attach("kept")
            assert conversation.run("echo ${#TOKEN}").stdout == "14\n"
            assert conversation.download("a file") == content
            assert not client.verify().differences
