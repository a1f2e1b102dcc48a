from pathlib import Path

from tests.support.browser import BROWSER_IMAGE, needs_browser_image
from tests.support.observations import ok
from tests.support.origins import Origin
from tests.support.projects import fetch, publish, trusting
from tests.support.service import Service, docker


@needs_browser_image
def test_an_agent_does_a_real_task_through_the_sdk_alone(tmp_path):
    with (
        Origin(tmp_path, token="the-real-token") as origin,
        Service(image=BROWSER_IMAGE, env=trusting(origin)) as service,
        service.client() as client,
    ):
        publish(origin)
        host = f"localhost:{origin.port}"
        client.secrets.put("TOKEN", "the-real-token", hosts=[host])
        client.profiles.put("dev", secrets=["TOKEN"], network={"allow": [host]})
        work = client.create(profile="dev", repository={"url": f"{origin.url()}/git/repo.git", "ref": "main"})

        index = f"https://me:$TOKEN@{host}/simple/"
        ok(work.run(f"pip install -q --user --break-system-packages --no-cache-dir --index-url {index} demo"))
        assert "4 != 3" in work.run("python3 -B -m unittest").stderr
        [bug] = work.search(r"\+ 1").matches
        ok(work.edit(bug.path, " + 1", ""))
        ok(work.run("python3 -B -m unittest"))

        ok(work.process_start("web", "python3 app.py", until="listening"))
        ok(work.browser("goto", url="http://127.0.0.1:8000/"))
        assert ok(work.browser("text")).text == "Total: 42"
        assert fetch(service, preview := work.preview(8000).url).text == "<h1>Total: 42</h1>"

        debug = """python3 -c 'import pdb, shop; pdb.runcall(shop.total, [5, 6])'"""
        ok(work.terminal_open("pdb", debug, until="(Pdb)"))
        assert "-> return result" in work.terminal_send("pdb", "next\n", until="(Pdb)").screen
        assert work.terminal_send("pdb", "p result\n", until="(Pdb)").screen.endswith("\n11\n(Pdb)")

        fork = work.fork()
        diff = ok(fork.git_diff()).diff
        assert "-    result = sum(prices) + 1\n+    result = sum(prices)\n" in diff
        assert diff == work.git_diff().diff

        pids = [line.split()[0] for line in docker("top", work.info.sandbox.id, "-o", "pid").splitlines()[1:]]
        assert len(pids) > 5
        assert work.cancel().teardown.verified
        assert fork.cancel().teardown.verified
        assert [pid for pid in pids if Path("/proc", pid).exists()] == []
        assert docker("ps", "-aq", "--filter", service.label) == ""
        assert fetch(service, preview).status_code == 409
        assert "the-real-token" not in str(list(work.events()))
