"""Runs the docs' examples as they are written. Those of the integrations run in tests/integrations."""

import ast
import asyncio
import inspect
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator import Client
from tests.support.browser import BROWSER_IMAGE, needs_browser_image
from tests.support.conversations import logged
from tests.support.docs import PAGES, examples
from tests.support.origins import Origin
from tests.support.projects import fetch, publish, trusting
from tests.support.service import Service
from tests.support.waiting import until

# The reader's project, with stand-ins for the tools that the examples call.
PROJECT = {
    "bin/pytest": "#!/bin/sh\necho passed",
    "bin/make": "#!/bin/sh\nmkdir -p build; echo made $1 | tee build/out",
    "bin/npm": "#!/bin/sh\necho ready; exec python3 -m http.server -b 127.0.0.1 3000",
    "src/main.c": "",
    "app.py": "first = 1\nsecond = 2\n",
    "data.csv": "a\nb\n",
    "index.html": "<button>Save</button>",
    "test_it.py": "import unittest\nclass It(unittest.TestCase):\n    def test_it(self): ...",
}
PATH = {"PATH": "/workspace/bin:/usr/local/bin:/usr/bin:/bin"}


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    with Origin(tmp_path_factory.mktemp("origin"), token="the-git-token") as origin:
        yield origin


@pytest.fixture(scope="module")
def service(origin):
    with Service(env=trusting(origin)) as service:
        yield service


@pytest.fixture(autouse=True)
def reader(service, client, tmp_path, monkeypatch):
    """Has a project, two profiles, and the variables that lead to the service."""
    for name, text in PROJECT.items():
        (path := tmp_path / "my-project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    for profile in ("default", "ci"):
        client.profiles.put(profile, env=PATH)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_URL", service.url)
    monkeypatch.setenv("ORCHESTRATOR_API_KEY", service.api_key)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pytest.fixture
def c(client):
    with client.conversation(delete=True) as conversation:
        conversation.upload_dir("my-project")
        yield conversation


def run(example, **names):
    """Gives the names that it leaves."""
    result = eval(compile(example, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        with ThreadPoolExecutor(1) as thread:  # This one may have an event loop already.
            thread.submit(asyncio.run, result).result()
    return names


def shell(example, **options):
    return subprocess.check_output(["bash", "-ec", example], stdin=subprocess.DEVNULL, text=True, **options)


def test_every_page_is_linked_and_every_link_leads_somewhere():
    linked = set()
    for page in PAGES.values():
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            linked.add((page.parent / target).resolve())
    assert {page.resolve() for name, page in PAGES.items() if name != "README"} <= linked


def test_every_page_with_a_python_example_has_a_test_that_runs_it():
    tests = "".join(path.read_text() for path in Path(__file__).parent.rglob("test_*.py"))
    assert [page for page in PAGES if examples(page) and f'examples("{page}")' not in tests] == []


def test_readme(capsys):
    first, _openhands = examples("README")
    run(first)
    assert re.fullmatch(r"/workspace/app\nsbx-placeholder-\w+\n\nTrue\n", capsys.readouterr().out)
    throwaway = examples("README", "sh")[1].splitlines()[0]
    assert "Ran 1 test" in shell(throwaway, cwd="my-project", stderr=subprocess.STDOUT)


def test_sdk(c, capsys):
    for example in examples("sdk"):
        run(example, c=c)
    assert re.fullmatch(
        r"0 passed\n\nhi\n\n1 request\n.*\d observation\nmade\n", capsys.readouterr().out, re.S
    )


def test_cli():
    assert shell(examples("cli", "sh")[0], cwd="my-project").startswith("passed\nmade\n")
    assert Path("my-project/build/out").read_text() == "made\n"


def test_api(service, tmp_path):
    (key := tmp_path / ".local/state/sandbox-orchestrator/api-key").parent.mkdir(parents=True)
    key.write_text(service.api_key)
    (example,) = examples("api", "sh")
    example = example.replace("http://127.0.0.1:8750", service.url)
    replies = shell(example, env=os.environ | {"HOME": str(tmp_path), "no_proxy": "*"})
    assert re.search(r'"state":"running".*"stdout":"hi\\n".*"verified":true', replies)


def test_access(service, client, c):
    (example,) = examples("access")
    run(example, conversation=c, Client=Client, url=service.url)
    assert c.read("build/out").content == "made test\n"
    assert "vault-job" in shell(examples("access", "sh")[0].replace("sandboxctl key revoke ID", ""))


def test_processes_and_ports(service, c, capsys):
    (example,) = examples("processes")
    run(example.replace("python -m", "python3 -m"), c=c)
    assert re.search(r"^ready\n.*-> second = 2\n", capsys.readouterr().out, re.S)
    (example,) = examples("ports")
    run(example, c=c)
    url = capsys.readouterr().out.strip()
    until(lambda: fetch(service, url).text == PROJECT["index.html"])


def test_plugins(c, capsys):
    python, _browser, own = examples("plugins")
    run(python, c=c)
    assert capsys.readouterr().out == "2\n"
    c.upload(own.encode(), "bin/sandbox-plugin-count", mode=0o755)
    assert [c.plugin("count", number).output for number in (2, 3)] == [2, 5]


@needs_browser_image
def test_browser(client, capsys):
    with client.conversation(image=BROWSER_IMAGE, delete=True) as c:
        c.upload_dir("my-project")
        c.process_start("web", "python3 -um http.server -b 127.0.0.1 3000", until="Serving")
        assert run(examples("plugins")[1], c=c)["png"].startswith(b"\x89PNG")
    assert 'button "Save"' in capsys.readouterr().out


def test_workspaces(client, origin):
    commit, (clone, copy) = publish(origin), examples("workspaces")
    host = f"localhost:{origin.port}"
    clone = clone.replace("team/shop.git", "git/repo.git").replace("git.example.com", host)
    client.profiles.put("default", network={"allow": [host]})
    c = run(clone, client=client, token="the-git-token")["c"]
    names = run(copy, client=client, c=c)
    for conversation in (c, names["other"], names["twin"]):
        assert conversation.run("git rev-parse HEAD").stdout.strip() == commit
    client.snapshots.delete("after-install")
    forked = shell(examples("workspaces", "sh")[1].replace("ID", c.id)).split()[-1]
    assert client.attach(forked).run("git rev-parse HEAD").stdout.strip() == commit


def test_turns(client, c):
    (example,) = examples("turns")
    c.send("Do the tests pass?")
    with ThreadPoolExecutor(1) as thread:
        agent = thread.submit(run, example, c=c, plan=lambda messages: f"Asked: {messages[0].text}")
        try:
            until(lambda: agent.done() or logged(c, "finish"))
        finally:
            c.cancel()
    assert agent.result()["seen"].stdout == "made test\n"
    assert logged(c, "thought")[0].data["text"] == "Asked: Do the tests pass?"
    with client.conversation(id="work", delete=True):
        shell(examples("turns", "sh")[0])
        assert len(json.loads(shell("sandboxctl schedule ls --json"))) == 2


def test_hooks(tmp_path):
    (example,) = examples("hooks")
    (tmp_path / "policy.py").write_text(example)
    (info := tmp_path / "policy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: policy\nVersion: 1\n")
    group, name, target = re.search(r'points\."(.*?)"\] (\S+) = "(.*?)"', example).groups()
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, (str(tmp_path), os.getenv("PYTHONPATH"))))}
    with Service(launcher=["sandboxctl"], env=variables) as service, service.client() as client:
        client.profiles.put("default", hooks=[{"on": ["before_action"], "name": name}])
        with client.conversation(delete=True) as c:
            assert [c.run(line).status for line in ("git push --force", "true")] == ["denied", "ok"]
