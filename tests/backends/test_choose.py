import subprocess
import sys

import pytest

from orchestrator.backends.choose import open_backend
from orchestrator.config import Settings
from orchestrator.errors import ConfigError
from tests.support.images import needs_bubblewrap

pytestmark = pytest.mark.anyio


async def chosen(tmp_path):
    backend, why = await open_backend(Settings(state_dir=tmp_path, backend=None), "0123456789ab")
    await backend.close()
    assert why.startswith(backend.name)
    return why


async def test_docker_is_chosen_if_it_answers(tmp_path):
    assert (await chosen(tmp_path)).startswith("docker")


@needs_bubblewrap
async def test_local_is_chosen_otherwise_and_the_reason_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///no/such/socket")
    why = await chosen(tmp_path)
    assert why.startswith("local")
    assert "/no/such/socket" in why


async def test_with_neither_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///no/such/socket")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"install Docker.*bubblewrap"):
        await chosen(tmp_path)


def test_a_missing_extra_is_named(tmp_path):
    program = "import sys; sys.modules['aiohttp'] = None; import orchestrator.cli as c; c.main()"
    arguments = ["serve", "--backend", "kubernetes", "--port", "0", "--state-dir", tmp_path]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert done.stderr.endswith("pip install 'sandbox-orchestrator[kubernetes]'\n")
    assert "Traceback" not in done.stderr


async def test_a_malformed_docker_host_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "gopher://example.com")
    with pytest.raises(ConfigError, match="DOCKER_HOST"):
        await chosen(tmp_path)
