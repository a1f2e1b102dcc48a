import json


def test_any_action_can_be_sent_followed_and_interrupted(ctl, shared):
    ctl("act", shared.id, "write", "path=tools/f", "content=1\n2\n")
    viewed = json.loads(
        ctl("act", shared.id, "read", "path=tools/f", "start_line:=2", "numbered:=true").stdout
    )
    assert viewed["content"] == "     2\t2\n"
    ctl("act", shared.id, "stat", "path=missing", status=1)
    action = ctl("act", "-d", shared.id, "run", "command=sleep 600").stdout.decode().strip()
    assert ctl("interrupt", shared.id, action).stdout == b"cancelled\n"
    action = shared.submit({"kind": "run", "command": "echo hi; (exit 4)"})
    assert ctl("follow", shared.id, action, status=4).stdout == b"hi\n"


def test_python_prints_output_and_result(ctl, shared):
    assert ctl("python", shared.id, "-", input=b"print('a'); 6 * 7").stdout == b"a\n42\n"
    assert b"ZeroDivisionError" in ctl("python", shared.id, "1 / 0", status=1).stderr


def test_a_process_is_started_fed_and_read(ctl, shared):
    ctl("process", "start", shared.id, "up", "tr a-z A-Z; exit 3")
    ctl("process", "input", shared.id, "up", "--close", input=b"hello\n")
    assert ctl("process", "logs", "-f", shared.id, "up").stdout == b"HELLO\n"
    assert [process["exit_code"] for process in ctl.json("process", "ls", shared.id)] == [3]


def test_a_fork_and_a_snapshot_have_the_diff(ctl, client, shared, name):
    shared.run("git init -q repo; echo new >repo/f")
    ctl("fork", shared.id, "--id", name)
    assert ctl("diff", name, "repo").stdout.endswith(b"+new\n")
    ctl("snapshot", "save", name, name)
    client.attach(name).delete()
    assert name in [snapshot["id"] for snapshot in ctl.json("snapshot", "ls")]
    ctl("snapshot", "rm", name)
    assert name not in [snapshot.id for snapshot in client.snapshots.list()]
