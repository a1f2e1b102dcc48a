from hypothesis import given
from hypothesis import strategies as st

from action_executor import protocol
from action_executor.output import Text
from tests.action_executor.harness import read_frame, read_observation
from tests.support.waiting import until

WAIT = "touch begun; until test -e go; do sleep 0.01; done"


def wait_for(executor, path):
    until(lambda: executor.call("GET", "/files", path=path)[0] == 200)


def test_an_action_outlives_its_connection_and_runs_once(executor):
    command = f"{WAIT}; echo x >>count; cat count"
    first = executor.submit(command, "a")
    wait_for(executor, "begun")
    first.close()
    executor.activate()
    joined = executor.submit(command, "a")
    executor.call("PUT", "/files", b"", path="go")
    assert read_observation(joined.getresponse())["stdout"] == "x\n"
    assert executor.out(command, id="a") == "x\n"


def test_an_acknowledged_action_is_never_run_again(executor):
    executor.out("echo x >>count", id="a")
    executor.out("echo x >>count", id="b")
    assert executor.call("DELETE", "/actions/b")[0] == 204
    assert [executor.submit("echo x >>count", id).getresponse().status for id in "ab"] == [410, 410]
    assert executor.out("cat count") == "x\nx\n"


def test_an_interrupt_kills_what_the_action_started_and_the_next_then_runs(executor):
    executor.out("sleep 301 &")
    running = executor.submit(f"echo so far; setsid sleep 302 & {WAIT}", "a")
    wait_for(executor, "begun")
    queued = executor.submit("ps -C sleep -o args=")
    assert executor.call("POST", "/actions/a/interrupt")[0] == 204
    seen = read_observation(running.getresponse())
    assert (seen["status"], seen["stdout"], seen["stderr"]) == ("cancelled", "so far\n", "")
    assert read_observation(queued.getresponse())["stdout"] == "sleep 301\n"


def test_an_action_interrupted_before_it_arrives_does_not_run(executor):
    executor.call("POST", "/actions/a/interrupt")
    assert executor.act("touch ran", "a")["status"] == "cancelled"
    assert executor.out("ls") == ""


def test_a_live_reader_gets_all_output_however_little_is_kept(executor):
    seen = executor.act({"kind": "run", "command": "seq 300000", "max_output": 10}, live=True, margin=1)
    whole = b"".join(b"%d\n" % n for n in range(1, 300001))
    assert b"".join(data for _, _, data in seen["live"]) == whole
    assert all(whole.startswith(data, offset) for _, offset, data in seen["live"])
    assert seen["texts"]["stdout"] == [len(whole), 6, 6]


def test_a_late_reader_gets_what_was_kept_with_its_offsets(executor):
    action = {"kind": "run", "command": "printf 0123456789", "max_output": 4}
    executor.act(action, "a")
    assert executor.act(action, "a", live=True)["live"] == [
        (protocol.STDOUT, 0, b"01"),
        (protocol.STDOUT, 8, b"89"),
    ]


def test_a_stalled_reader_holds_the_command_but_not_an_interrupt(executor):
    stalled = executor.submit("head -c 100M /dev/zero; touch finished", "a", live=True).getresponse()
    assert read_frame(stalled)[0] == protocol.STDOUT
    executor.call("POST", "/actions/a/interrupt")
    assert executor.out("ls") == ""
    assert read_observation(stalled)["status"] == "cancelled"


def test_large_commands_and_stdin_arrive_whole(executor):
    text = "é'x\n" * 250_000
    assert executor.out({"kind": "run", "command": f"cat <<'Z'\n{text}Z", "max_output": 1 << 21}) == text
    assert (
        executor.act({"kind": "run", "command": "cat", "stdin": text, "max_output": 1 << 21})["stdout"]
        == text
    )


@given(st.lists(st.binary(max_size=20)), st.integers(0, 30))
def test_a_text_is_whole_or_its_head_and_tail_however_it_arrives(pieces, limit):
    text, whole, half = Text(limit, limit // 2), b"".join(pieces), limit // 2
    for piece in pieces:
        text.add(piece)
    expected = (whole, b"") if len(whole) <= limit else (whole[:half], whole[len(whole) - half :])
    assert (text.head, text.tail, text.produced) == (*expected, len(whole))
