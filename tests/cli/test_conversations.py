import json
import uuid

from tests.support.images import IMAGE


def test_a_conversation_from_start_to_prune(ctl, client):
    label = f"test={uuid.uuid4().hex}"
    with client.conversation(image=IMAGE, labels=dict([label.split("=")]), delete=True) as live:
        id = ctl("start", "--image", IMAGE, "-l", label).stdout.decode().strip()
        try:
            assert ctl("pause", id).stdout.decode() == f"{id} paused\n"
            assert ctl("ls", "-q", "-l", label, "--state", "paused").stdout.decode() == f"{id}\n"
            assert ctl.json("resume", id)[0]["state"] == "running"
            receipt = ctl("cancel", "no-such-id", id, status=1).stdout.decode()
            info = client.attach(id).info
            assert all(check.name in receipt for check in info.teardown.checks)
            assert info.sandbox.image_digest in ctl("inspect", id).stdout.decode()
            lines = ctl("events", id, "--follow", "--json").stdout.splitlines()
            assert [json.loads(line)["seq"] for line in lines] == list(range(1, info.last_seq + 1))

            ctl("prune", "-l", label, status=1)
            assert not client.attach(id).info.workspace.deleted
            assert [c["id"] for c in ctl.json("prune", "-l", label, "--yes")] == [id]
            assert [c.id for c in client.conversations(labels=live.info.labels)] == [live.id]
            assert ctl("rm", live.id).stdout.decode() == f"{live.id} deleted\n"
        finally:
            client.attach(id).delete()


def test_text_from_users_and_sandboxes_is_inert(ctl, client):
    text = "[red]x[/red] :smile: \x9b2J \u202e"
    with client.conversation(image=IMAGE, labels={"note": text}, delete=True) as c:
        c.run(r"printf '\033]0;title\007\302\233'")
        listing, log = (ctl(*args).stdout.decode() for args in (["ls"], ["events", c.id]))
    assert r"[red]x[/red] :smile: \x9b2J \u202e" in listing
    assert r"\u001b]0;title\u0007\x9b" in log
    assert (listing + log).replace("\n", "").isprintable()


def test_cp_places_files_and_folders_as_cp_does(ctl, shared, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a:b").write_bytes(b"\xff")
    ctl("cp", "src", f"{shared.id}:new")
    ctl("cp", "src", f"{shared.id}:new")
    ctl("cp", "./src/a:b", f"{shared.id}:")
    ctl("cp", "-", f"{shared.id}:new/piped", input=b"piped")
    assert shared.run("find . -type f | sort").stdout.split() == [
        "./a:b",
        "./new/a:b",
        "./new/piped",
        "./new/src/a:b",
    ]
    ctl("cp", f"{shared.id}:new", ".")
    ctl("cp", f"{shared.id}:new/.", "src")
    assert (tmp_path / "new/src/a:b").read_bytes() == b"\xff"
    assert (
        (tmp_path / "src/piped").read_bytes() == ctl("cp", f"{shared.id}:new/piped", "-").stdout == b"piped"
    )
