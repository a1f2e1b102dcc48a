import itertools
import re
import signal
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.faults.relay import Fault, Relay
from tests.support.images import IMAGE


def assert_nothing_is_left(client, output):
    run = re.search(r"demo-\w+", output)[0]
    made = [c for c in client.conversations(deleted=True) if c.id.startswith(run)]
    assert made
    assert all(c.workspace.deleted and c.teardown.verified for c in made)
    assert not [name for name in client.profiles.list() if name.startswith(run)]
    assert not [s.name for s in client.secrets.list() if s.name.startswith(run) and not s.revoked]


def test_the_demo_holds_its_claims_and_leaves_nothing(ctl, client):
    output = ctl("demo", "--image", IMAGE).stdout.decode()
    assert "ok: the teardown is verified" in output
    assert ("ok: docker ps -a no longer has it" in output) == (client.info().backend == "docker")
    assert_nothing_is_left(client, output)


def test_the_demo_leaves_nothing_after_ctrl_c(ctl, client):
    with ctl.spawn("demo", "--image", IMAGE) as process:
        started = next(line for line in process.stdout if b"Started" in line)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert_nothing_is_left(client, started.decode())


@pytest.mark.parametrize("put", [3, 4, 5], ids=["a secret", "a profile", "the rotation"])
def test_the_cleanup_does_not_overtake_a_write_that_ctrl_c_meets(ctl, service, client, put):
    puts, landed = itertools.count(1), threading.Event()

    def interrupt():
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):  # The chance to clean up too early.
            process.wait(2)

    def policy(request):
        return Fault(interrupt, landed.set) if request.startswith("PUT") and next(puts) == put else None

    with Relay(("127.0.0.1", 0), ("127.0.0.1", service.settings["port"]), policy) as relay:
        url = "http://{}:{}".format(*relay.address)
        with ctl.spawn("demo", "--image", IMAGE, ORCHESTRATOR_URL=url) as process:
            output, _ = process.communicate()
        assert process.returncode == 130
        assert landed.wait(30)
    assert_nothing_is_left(client, output.decode())
