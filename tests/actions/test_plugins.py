import pytest

from orchestrator import errors
from tests.support.browser import BROWSER_IMAGE, needs_browser_image
from tests.support.images import BARE_IMAGE, needs_bare_image
from tests.support.observations import ok, refusal
from tests.support.origins import Origin
from tests.support.projects import trusting
from tests.support.service import Service
from tests.support.waiting import until

PNG = b"\x89PNG\r\n\x1a\n"
PAGE = """<title>Shop</title><h1 id="hello">Hello</h1><label>Name <input id="who"></label>
<a href="/next.html">Onward</a>
<button onclick="hello.innerText = 'Hi ' + who.value">Greet</button>
<p id="at">0</p><div style="height: 5000px"></div><script>onscroll = () => at.innerText = scrollY</script>"""


def keeps_state_and_reports(box, mask):
    ok(box.run("export MINE=1; echo 'VALUE = 5' >mine.py"))
    first = ok(box.python("import mine, os\nx = mine.VALUE\nprint('out')\nos.environ['MINE']", restart=True))
    assert (first.stdout, first.result) == ("out\n", "'1'")
    failed = ok(box.python("def f():\n    raise ValueError(os.environ['TOKEN'])\nf()"))
    assert (failed.exception.type, failed.exception.message) == ("ValueError", mask)
    assert "raise ValueError(os.environ" in failed.stderr
    assert "plugins" not in failed.stderr
    assert box.python("1 +").exception.type == "SyntaxError"
    assert box.python("'é' * 100_000", max_output=100).truncated

    running = box.submit({"kind": "python", "code": "x += 1\nopen('began', 'w').close()\nwhile True: pass"})
    seen = []
    until(lambda: exists(box, "began"))
    assert box.interrupt(running).status == "cancelled"
    assert box.python("import time; time.sleep(600)", timeout=0.5).status == "timeout"
    assert box.python("print(x); x", on_output=seen.append).result == "6"
    assert "".join(output.text for output in seen) == "6\n"

    assert refusal(box.python("os._exit(3)")) == "plugin_ended"
    assert box.python("x").exception.type == "NameError"


def exists(box, path):
    try:
        return box.download(path) == b""
    except errors.FileNotFound:
        return False


def test_python_keeps_state_through_errors_interrupts_and_timeouts(box, vault):
    keeps_state_and_reports(box, vault.mask)


def test_python_that_will_not_stop_is_killed_and_says_so(box):
    ok(box.python("import signal, time"))
    stuck = box.python("signal.signal(2, signal.SIG_IGN); time.sleep(600)", timeout=1)
    assert stuck.status == "timeout"
    assert "state is lost" in stuck.stderr
    assert box.python("1").result == "1"


def test_an_image_is_never_masked(box, each_client, name):
    data = PNG + b"?" + name.encode() * 3
    each_client.secrets.put(name, name * 3)
    made = box.python(f"class P:\n    def _repr_png_(self): return {data!r}\nP()")
    assert [(image.media_type, image.to_bytes()) for image in made.images] == [("image/png", data)]


def test_any_program_can_be_a_plug_in(box, vault):
    missing = box.plugin("count")
    assert refusal(missing) == "plugin_missing"
    assert "sandbox-plugin-count" in missing.error.message
    script = """#!/bin/sh
    while read -r request <&3; do case $request in
      *garble*) echo '{"images": [{"data": "aGk="}]}' >&3;;
      *) echo working; echo '{"output": {"count": '$((n += 1))', "token": "'$TOKEN'"}}' >&3;;
    esac; done"""
    box.upload(script.encode(), "/tmp/bin/sandbox-plugin-count", mode=0o755)
    ok(box.run("PATH=$PATH:/tmp/bin"))
    assert box.plugin("count").stdout == "working\n"
    assert refusal(box.plugin("count", "garble")) == "bad_reply"
    assert box.plugin("count").output == {"count": 2, "token": vault.mask}


@needs_bare_image
def test_an_image_that_lacks_something_is_told_what_to_install(client):
    with client.conversation(image=BARE_IMAGE, delete=True) as bare:
        assert "install python3" in bare.python("1").error.message
        assert "install git" in bare.git_diff().error.message
        assert bare.process_start("p", "echo hi", until="\n").content == "hi\n"
        assert (
            "42"
            in bare.terminal_send(bare.terminal_open("t").process.name, "echo $((6*7))\n", until="42").screen
        )
        assert [match.line for match in bare.search("^root", "/etc/passwd").matches] == [1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Origin(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def rich(site):
    """A conversation with Chromium and Jupyter, which may reach the site with a secret bound to it."""
    with Service(image=BROWSER_IMAGE, env=trusting(site)) as service, service.client() as client:
        client.secrets.put("TOKEN", "the-first-value")
        client.secrets.put("BOUND", "the-bound-value", hosts=[host := f"localhost:{site.port}"])
        client.profiles.put("rich", secrets=["TOKEN", "BOUND"], network={"allow": [host]})
        with client.conversation(profile="rich", delete=True) as conversation:
            conversation.client = client
            yield conversation


@needs_browser_image
def test_a_jupyter_kernel_behaves_the_same_and_adds_magics(rich):
    keeps_state_and_reports(rich, "[masked:TOKEN]")
    assert rich.python("import asyncio, os\nawait asyncio.sleep(0)\n%pwd").result == "'/workspace'"
    plotted = ok(rich.python("import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()"))
    assert [image.to_bytes()[:8] for image in plotted.images] == [PNG]
    rich.client.secrets.put("TOKEN", "the-second-and-longer-value")
    assert rich.python("len(os.environ['TOKEN'])").result == "27"


@needs_browser_image
def test_plots_are_images_without_jupyter_too(rich):
    hidden = (
        "mkdir -p /tmp/hide; echo 'import sys; sys.modules[\"ipykernel\"] = None' >/tmp/hide/sitecustomize.py"
    )
    ok(rich.run(f"{hidden}; export PYTHONPATH=/tmp/hide"))
    assert rich.python("get_ipython", restart=True).exception.type == "NameError"
    ok(rich.run("unset PYTHONPATH"))
    plotted = ok(rich.python("import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()"))
    assert [image.to_bytes()[:8] for image in plotted.images] == [PNG]
    assert rich.python("1").images is None


@needs_browser_image
def test_the_browser_uses_the_sandboxs_own_server(rich):
    rich.write("www/index.html", PAGE)
    rich.write("www/next.html", "<title>Next</title>")
    ok(rich.process_start("web", "python3 -um http.server -d www -b 127.0.0.1 8000", until="Serving"))
    opened = ok(rich.browser("goto", url="http://127.0.0.1:8000/"))
    assert (opened.title, opened.http_status) == ("Shop", 200)
    assert 'button "Greet"' in rich.browser("tree").text
    ok(rich.browser("type", selector="input", text="Ad"))
    ok(rich.browser("press", key="a"))
    ok(rich.browser("click", selector='role=button[name="Greet"]'))
    assert rich.browser("text").text.startswith("Hi Ada")
    ok(rich.browser("scroll", down=700))
    until(lambda: rich.browser("text", selector="#at").text == "700")
    assert rich.browser("screenshot").images[0].to_bytes()[:8] == PNG
    assert rich.browser("click", selector="#nothing", timeout=0.5).status == "timeout"
    assert rich.browser("click", selector="text=Onward").title == "Next"
    assert rich.browser("back").title == "Shop"
    assert refusal(rich.browser("goto")) == "invalid_request"


@needs_browser_image
def test_the_browser_is_under_the_egress_policy_and_trusts_the_proxy(rich, site, tmp_path):
    site.routes["/page"] = lambda handler: handler.reply(
        b"<title>Outside</title>", {"Content-Type": "text/html"}
    )
    assert ok(rich.browser("goto", url=site.url() + "/page")).title == "Outside"
    with Origin(tmp_path) as unlisted:
        refused = rich.browser("goto", url=unlisted.url())
        assert "network.allow" in refused.error.message
        assert unlisted.connections == []
