import secrets
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="module")
def vault(each_service):
    """A profile with a token, and a value of several lines, some too short to be masked alone."""
    tag = secrets.token_hex(4)
    made = SimpleNamespace(
        profile=f"actions-{tag}",
        name=f"TOKEN_{tag}",
        token=f"Zq{secrets.token_hex(30)}",
        lines=f"Zk{tag}\nabc\n{secrets.token_hex(3)}\nend{tag[:2]}",
    )
    with each_service.client() as client:
        client.secrets.put(made.name, made.token)
        client.secrets.put(f"LINES_{tag}", made.lines)
        client.profiles.put(made.profile, secrets={"TOKEN": made.name, "MANY": f"LINES_{tag}"})
    made.mask = f"[masked:{made.name}]"
    made.shows_in = lambda text: any(made.token[at : at + 6] in text for at in range(len(made.token) - 5))
    return made


@pytest.fixture(scope="module")
def module_box(each_service, vault):
    with each_service.client() as client, client.conversation(profile=vault.profile, delete=True) as box:
        yield box


@pytest.fixture
def box(module_box):
    """The module's one conversation on each backend, with an empty workspace."""
    cleared = module_box.run("cd /workspace && chmod -R u+rwx . && find . -mindepth 1 -delete")
    assert cleared.exit_code == 0, cleared
    return module_box
