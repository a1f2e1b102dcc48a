"""`sandboxctl mcp` in a process of its own, and the official client for it."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.conversations import exists, held_until
from tests.support.waiting import eventually

LAUNCHER = (sys.executable, "-m", "orchestrator")
HELLO = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    },
}


def environment(service):
    return service.environment() | {"ORCHESTRATOR_URL": service.url}


def over_stdio(service, *options, **client_options):
    arguments = [*LAUNCHER[1:], "mcp", *map(str, options)]
    server = StdioServerParameters(command=LAUNCHER[0], args=arguments, env=environment(service))
    return Client(server, **client_options)


@asynccontextmanager
async def over_http(url, key, *, say_goodbye=True):
    headers = {"Authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http, terminate_on_close=say_goodbye)) as mcp,
    ):
        yield mcp


@contextmanager
def process(service, *options, launcher=LAUNCHER):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*launcher, "mcp", *map(str, options)]
    with subprocess.Popen(command, env=environment(service), text=True, **pipes) as server:
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def http_server(service, *options):
    with process(service, "--http", "--port", 0, *options) as server:
        said = server.stderr.readline()
        assert said.startswith("Serving MCP at http://127.0.0.1:"), said + server.stderr.read()
        server.url = said.split()[-1]
        yield server
        server.terminate()
        assert "Traceback" not in (rest := server.stderr.read()), rest


def begin_endless_call(server, client):
    """For tests that must own the process, which the official client hides. Gives the conversation."""
    call = {"name": "shell", "arguments": {"command": held_until("go")}}
    for message in (
        HELLO,
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
    ):
        print(json.dumps(message), file=server.stdin, flush=True)
    said = next(line for line in server.stderr if line.startswith("Using the conversation"))
    return client.attach(said.split()[-1].removesuffix("."))


async def begun(conversation):
    await eventually(lambda: exists(conversation, "go.begun"))


async def say(mcp, tool, /, *, failing=False, **arguments):
    result = await mcp.call_tool(tool, arguments)
    text = "\n".join(block.text for block in result.content if block.type == "text")
    assert result.is_error == failing, text
    return text


async def conversation_of(mcp, client, marker):
    await say(mcp, "write_file", path=marker, content="")
    running = client.conversations(labels={"client": "mcp"}, state="running")
    return next(handle for handle in (client.attach(c.id) for c in running) if exists(handle, marker))
