"""Runs in OpenHands' own environment, and makes the calls that arrive on stdin on their real classes."""

import asyncio
import contextlib
import inspect
import io
import os
import pickle
import sys

# Their logging must not get into the replies.
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)

import httpx  # noqa: E402
from openhands.sdk.workspace import AsyncRemoteWorkspace, RemoteWorkspace  # noqa: E402
from openhands.workspace import APIRemoteWorkspace  # noqa: E402
from pydantic_core import to_jsonable_python  # noqa: E402

CLASSES = {kind.__name__: kind for kind in (RemoteWorkspace, AsyncRemoteWorkspace, APIRemoteWorkspace)}
workspaces = []
runner = asyncio.Runner()


def make(kind, fields):
    workspaces.append(CLASSES[kind](**fields))
    return len(workspaces) - 1


def call(number, name, arguments, keywords):
    found = getattr(workspaces[number], name)
    result = found(*arguments, **keywords) if callable(found) else found
    return runner.run(result) if inspect.iscoroutine(result) else result


def script(code, environment):
    os.environ.update(environment)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    return printed.getvalue()


while sys.stdin.buffer.peek(1):
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        reply = None, to_jsonable_python(globals()[function](*arguments))
    except httpx.HTTPStatusError as error:
        reply = f"{error.response.status_code} {error.response.text}", None
    except Exception as error:
        reply = repr(error), None
    pickle.dump(reply, replies)
    replies.flush()
