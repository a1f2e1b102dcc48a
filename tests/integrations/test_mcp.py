import asyncio
import base64
import json
import re
import signal
import subprocess
import sys

import pytest
from mcp import MCPError

from tests.support.browser import BROWSER_IMAGE, needs_browser_image
from tests.support.conversations import exists, held_until, logged
from tests.support.docs import PAGES
from tests.support.mcp_clients import (
    LAUNCHER,
    begin_endless_call,
    begun,
    conversation_of,
    environment,
    over_stdio,
    process,
    say,
)
from tests.support.waiting import until

pytestmark = pytest.mark.anyio
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(scope="module")
async def mcp(service):
    with service.client() as client:
        client.secrets.put("MCP_TOKEN", "a-value-for-mcp-tests")
        client.profiles.put("mcp-tests", secrets=["MCP_TOKEN"])
    async with over_stdio(service, "--profile", "mcp-tests") as mcp:
        yield mcp


async def test_the_docs_list_every_tool_and_schemas_are_plain(mcp):
    tools = (await mcp.list_tools()).tools
    page = PAGES["mcp"].read_text()
    assert [tool.name for tool in tools] == re.findall(r"^\| `([a-z_]+)` \|", page, re.MULTILINE)
    for tool in tools:
        assert tool.description
        assert all("type" in field for field in tool.input_schema["properties"].values())
        assert "null" not in json.dumps(tool.input_schema)


async def test_the_shell_keeps_state_and_its_output_is_shaped_and_masked(mcp):
    assert await say(mcp, "shell", command="cd /tmp; x=5") == "[no output]"
    line = r"printf '1%%\r99%%\r\033[32mdone\033[0m\n'; echo $PWD $x; cd /workspace; cat >&2; false"
    assert await say(mcp, "shell", command=line, stdin="hm") == "done\n/tmp 5\n[stderr]\nhm\n[exit code 1]"
    assert (await say(mcp, "shell", command="echo $MCP_TOKEN")).startswith("[masked:")
    flood = await say(mcp, "shell", command="seq 1000000")
    assert (flood[:4], flood[-8:], len(flood) < 31_000) == ("1\n2\n", "\n1000000", True)
    assert "Timed out" in await say(mcp, "shell", command="sleep 600", timeout=0.1, failing=True)


async def test_files_are_written_edited_found_and_read(mcp):
    await say(mcp, "write_file", path="src/a.py", content="one\n\ttwo\n\ttwo\n")
    assert "many_matches" in await say(mcp, "edit_file", path="src/a.py", old="two", new="2", failing=True)
    await say(mcp, "edit_file", path="src/a.py", old="two", new="2", replace_all=True)
    assert await say(mcp, "read_file", path="src/a.py", end_line=2) == "     1\tone\n     2\t\t2"
    assert await say(mcp, "list_files", path="src") == "src/a.py (10 B)"
    assert await say(mcp, "list_files", pattern="**/*.py") == "src/a.py"
    assert await say(mcp, "search_files", pattern="^ONE", ignore_case=True) == "src/a.py:1:one"
    assert await say(mcp, "search_files", pattern="three", path="src") == "No matches."
    assert "file_not_found" in await say(mcp, "read_file", path="nothing", failing=True)


@pytest.mark.parametrize("width", [1, 90])
async def test_a_long_file_comes_in_parts_that_miss_no_line(mcp, width):
    await say(mcp, "shell", command=f"seq -f %0{width}g 2500 >/tmp/long")
    start, lines = 1, []
    while start:
        part = await say(mcp, "read_file", path="/tmp/long", start_line=start)
        assert len(part) < 31_000
        lines += re.findall(r"\t(\d+)", part)
        start = (more := re.search(r"start_line=(\d+)", part)) and int(more[1])
    assert list(map(int, lines)) == list(range(1, 2501))


async def test_what_is_no_text_or_no_image_is_not_shown_as_one(mcp):
    await say(mcp, "shell", command="cd /tmp; head -c 5M /dev/zero >big.png; echo text >fake.png; cd -")
    assert "smaller copy" in await say(mcp, "read_file", path="/tmp/big.png", failing=True)
    assert "no PNG" in await say(mcp, "read_file", path="/tmp/fake.png", failing=True)
    assert "binary" in await say(mcp, "read_file", path="/bin/sh")


async def test_python_keeps_state(mcp):
    await say(mcp, "python", code="n = 6")
    assert await say(mcp, "python", code="print('so'); n * 7") == "so\n42"
    assert "ZeroDivisionError" in await say(mcp, "python", code="n / 0")


async def test_a_background_process_outlives_its_call(mcp):
    started = await say(mcp, "process", do="start", name="cat", command="echo ready; cat", until="ready")
    assert started.startswith("ready\n[cat is running")
    await say(mcp, "process", do="input", name="cat", text="heard\n")
    assert "heard" in await say(mcp, "process", do="logs", name="cat", until="heard")
    assert "cat is running" in await say(mcp, "process", do="list")
    await say(mcp, "process", do="stop", name="cat")
    assert await say(mcp, "process", do="list") == "No processes."


async def test_bad_arguments_are_explained_to_the_model(mcp):
    assert "command: Field required" in await say(mcp, "shell", cmd="ls", failing=True)
    assert "name" in await say(mcp, "process", do="logs", failing=True)
    with pytest.raises(MCPError, match="There are: shell"):
        await mcp.call_tool("bash", {})


async def test_a_long_call_reports_progress_and_cancelling_it_interrupts_the_action(mcp, client, name):
    conversation, reported = await conversation_of(mcp, client, name), asyncio.Event()

    async def on_progress(*_):
        reported.set()

    call = asyncio.create_task(
        mcp.call_tool("shell", {"command": held_until("go")}, progress_callback=on_progress)
    )
    await reported.wait()
    call.cancel()
    assert await say(mcp, "shell", command="echo free") == "free"
    assert logged(conversation, "observation")[-2].data["status"] == "cancelled"


@needs_browser_image
async def test_screenshots_plots_and_image_files_come_as_images(service):
    async def image(tool, **arguments):
        (found,) = [
            block for block in (await mcp.call_tool(tool, arguments)).content if block.type == "image"
        ]
        assert found.mime_type == "image/png"
        return base64.b64decode(found.data)

    async with over_stdio(service, "--image", BROWSER_IMAGE) as mcp:
        page = "<title>Shop</title><button onclick=\"this.textContent='Saved'\">Save</button>"
        await say(mcp, "write_file", path="index.html", content=page)
        await say(mcp, "process", do="start", name="web", command="python3 -um http.server", until="Serving")
        assert "(HTTP 200) Shop" in await say(mcp, "browser", do="goto", url="http://localhost:8000")
        await say(mcp, "browser", do="click", selector="text=Save")
        assert 'button "Saved"' in await say(mcp, "browser", do="tree")
        assert (await image("browser", do="screenshot")).startswith(PNG)
        plot = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('plot.png')"
        assert (await image("python", code=plot)).startswith(PNG)
        assert (await image("read_file", path="plot.png")).startswith(PNG)


async def test_a_name_finds_its_workspace_again_and_the_folder_fills_it_only_once(
    service, client, name, tmp_path
):
    (tmp_path / "notes").write_text("from the project\n")
    options = ("--name", name, "--dir", tmp_path)
    async with over_stdio(service, *options, mode="legacy") as mcp:
        assert await say(mcp, "shell", command="cat notes; echo changed >notes") == "from the project"
    conversation = client.attach(name)
    try:
        until(lambda: conversation.refresh().state == "paused")
        assert conversation.info.expires_at is None
        async with over_stdio(service, *options) as mcp:
            assert (await say(mcp, "shell", command="cat notes")).startswith("changed\n[Before this call")
        async with over_stdio(service, *options, "--allow", "example.com") as mcp:
            assert "another --profile" in await say(mcp, "list_files", failing=True)
        conversation.cancel()
        async with over_stdio(service, *options) as mcp:
            assert f"sandboxctl rm --purge {name}" in await say(mcp, "list_files", failing=True)
            conversation.delete(purge=True)
            assert await say(mcp, "shell", command="cat notes") == "from the project"
    finally:
        conversation.delete()


@pytest.mark.parametrize("how", ["eof", signal.SIGTERM])
async def test_the_sandbox_goes_with_the_client_even_during_a_call(service, client, how):
    with process(service) as server:
        await begun(conversation := begin_endless_call(server, client))
        server.stdin.close() if how == "eof" else server.send_signal(how)
        assert server.wait(60) == (0 if how == "eof" else 128 + how)
        assert server.stderr.read() == ""
    info = conversation.refresh()
    assert (info.teardown.verified, info.workspace.deleted) == (True, True)


async def test_an_idle_client_keeps_its_sandbox_and_after_sigkill_the_service_removes_it(service, client):
    impatient = "from orchestrator import cli; cli.options.ABANDON_SECONDS = 2; cli.main()"
    with process(service, launcher=[sys.executable, "-c", impatient]) as server:
        await begun(conversation := begin_endless_call(server, client))
        conversation.upload(b"", "go")
        until(lambda: logged(conversation, "observation"))
        # Listing is no request on a conversation. One that is younger and has no client goes first.
        clientless = client.create(abandon_after=3).id
        until(lambda: clientless not in [c.id for c in client.conversations()])
        assert exists(conversation, "go")
    until(lambda: conversation.id not in [c.id for c in client.conversations()])
    assert conversation.refresh().teardown.verified


@pytest.mark.parametrize(
    ("before", "options", "message"),
    [
        ("sys.modules['mcp'] = None", [], "pip install 'sandbox-orchestrator[mcp]'"),
        ("", ["--port", "1"], "need --http"),
        ("", ["--name", "a/b"], "--name"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(service, before, options, message):
    program = f"import sys\n{before}\nfrom orchestrator.cli import main; main()"
    command = [LAUNCHER[0], "-c", program, "mcp", *options]
    done = subprocess.run(command, env=environment(service), capture_output=True, text=True, input="")
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert message in done.stderr


def test_listing_the_commands_loads_no_integration():
    program = "import sys; from orchestrator import cli; cli.build(list(cli.COMMANDS)); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"mcp", "inspect_ai", "orchestrator.integrations"} & set(loaded)
