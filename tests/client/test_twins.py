import inspect
import subprocess
import sys

import orchestrator
from orchestrator import AsyncClient, AsyncConversationHandle, Client, ConversationHandle


def test_every_public_name_resolves():
    assert [getattr(orchestrator, name).__name__ for name in orchestrator.__all__] == orchestrator.__all__


def test_the_twins_have_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(Client) == public(AsyncClient)
    assert public(ConversationHandle) == public(AsyncConversationHandle)


def test_a_method_keeps_its_signature_and_only_the_async_one_is_a_coroutine():
    blocking, awaiting = (kind("http://127.0.0.1:1", "key").attach for kind in (Client, AsyncClient))
    assert list(inspect.signature(blocking).parameters) == ["id"]
    assert (inspect.iscoroutinefunction(blocking), inspect.iscoroutinefunction(awaiting)) == (False, True)


def test_the_sdk_and_the_cli_load_no_server_code():
    program = "from orchestrator import *; from orchestrator import cli; cli.build(['exec', 'serve'])"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"], text=True
    ).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("orchestrator.")}
    assert ours == {"cli", "client", "errors", "locations", "models"}
    assert not {"fastapi", "sqlalchemy", "docker", "rich", "pydantic_settings"} & set(loaded)
