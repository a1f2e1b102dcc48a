import re
import signal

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
