import io
import random
import subprocess
import tarfile

import pytest

from action_executor import copying
from action_executor.kinds.edit import edit
from action_executor.wire import Refusal
from tests.support.waiting import until

TREE = """mkdir -p a/empty a/locked; echo x >a/locked/f; chmod 555 a/locked
seq 99999 >'a/é b'; chmod 750 'a/é b'; ln 'a/é b' a/hard; ln -s /nowhere a/link"""
LISTING = "find . -mindepth 1 -printf '%p %y %m %n %l\\n' | sort; cat hard locked/f | cksum"


def tar(*members):
    """Each is (name, type, link or contents)."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, kind, data in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            member.size, member.linkname = (len(data), "") if member.isreg() else (0, data)
            archive.addfile(member, io.BytesIO(data.encode()))
    return buffer.getvalue()


@pytest.mark.parametrize("size", [0, 5, 3_000_001])
def test_a_file_goes_up_and_down_exactly(executor, size):
    data, path = random.Random(size).randbytes(size), "new/a b+%é"
    for body in (data, iter([data[:2], data[2:]])):
        assert executor.call("PUT", "/files", body, path=path, mode="750") == (200, {"size": size})
        assert executor.call("GET", "/files", path=path) == (200, data)
    assert executor.out("stat -c '%n %a' new/*") == f"{path} 750\n"


def test_a_stalled_upload_blocks_nothing_and_a_cut_one_changes_nothing(executor):
    executor.out("echo old >f")
    upload = executor.send("PUT", "/files?path=f", b"new", {"Content-Length": "100"})
    until(lambda: executor.out("ls -A") != "f\n")
    upload.close()
    until(lambda: executor.out("ls -A; cat f") == "f\nold\n")


@pytest.mark.parametrize("setup", ["true", "ln f g", "chmod 555 ."])
def test_a_full_disk_loses_nothing(boot, setup):
    executor = boot("--size", "65536", "--tmpfs", "/workspace").activate()
    executor.out(f"echo old >f; {setup}")
    assert executor.call("PUT", "/files", bytes(1 << 20), path="f")[1]["code"] == "disk_full"
    assert executor.out("cat f; ls -A . /tmp | grep -c sandbox || true") == "old\n0\n"


def test_the_executors_own_proc_entries_are_refused_and_others_download(executor):
    executor.out("ln -s /proc/self own")
    for path in ("/proc/1/environ", "/proc/thread-self/mem", "own/maps", "/proc/1/task/1/comm"):
        assert executor.call("GET", "/files", path=path)[0] == 403
        assert executor.call("PUT", "/files", b"x", path=path)[0] == 403
    assert {executor.call("GET", "/files", path=f"/dev/fd/{fd}")[0] for fd in range(3, 20)} <= {400, 403, 404}
    assert executor.call("GET", "/archive", path="own")[0] == 403
    assert executor.call("GET", "/archive", path="/proc")[0] == 403
    assert executor.call("GET", "/files", path="/proc/meminfo")[1].startswith(b"MemTotal")


def test_a_ranged_read_has_margins(executor):
    executor.out("seq 100 200 >f")
    seen = executor.act(
        {"kind": "read", "path": "f", "start_line": 2, "end_line": 3, "max_output": 1}, margin=6
    )
    assert (seen["before"], seen["content"], seen["after"]) == ("100\n", "101\n102\n", "103\n10")


def test_an_edit_says_how_many_matches_it_found():
    with pytest.raises(Refusal) as refused:
        edit(b"a\nb\na a", b"a", b"x", "f")
    assert "3 matches in f, the first two on lines 1 and 3" in refused.value.body["message"]


def test_new_lines_in_a_crlf_file_get_its_line_ends():
    assert edit(b"a\r\nb\r\n", b"a", b"x\ny", "f") == b"x\r\ny\r\nb\r\n"


def test_an_archive_keeps_modes_links_and_empty_folders(executor):
    executor.out(TREE)
    archive = executor.call("GET", "/archive", path="a")[1]
    assert executor.call("PUT", "/archive", archive, path="b/c")[0] == 200
    assert executor.out(f"(cd b/c; {LISTING})") == executor.out(f"(cd a; {LISTING})")


def shell(command, folder):
    return subprocess.check_output(command, shell=True, cwd=folder)


def test_seeding_copies_a_tree_into_an_empty_folder_only(tmp_path):
    shell(TREE, tmp_path)
    for source, dest in (("a", "b"), ("a/locked", "b"), ("missing", "c")):
        copying.seed(str(tmp_path / source), str(tmp_path / dest))
    assert shell(LISTING, tmp_path / "b") == shell(LISTING, tmp_path / "a")
    assert list((tmp_path / "c").iterdir()) == []


def test_an_installed_bundle_equals_the_original(tmp_path, monkeypatch):
    shell(TREE, tmp_path)
    monkeypatch.setattr(copying, "BUNDLE_DIR", str(tmp_path / "a"))
    copying.install(str(tmp_path / "b"))
    assert shell(LISTING, tmp_path / "b") == shell(LISTING, tmp_path / "a")


@pytest.mark.parametrize(
    "archive",
    [
        tar(("../out/f", tarfile.REGTYPE, "x")),
        tar(("/workspace/out/f", tarfile.REGTYPE, "x")),
        tar(("link", tarfile.SYMTYPE, "../out"), ("link/f", tarfile.REGTYPE, "x")),
        tar(("hard", tarfile.LNKTYPE, "../out/f")),
        tar(("pipe", tarfile.FIFOTYPE, "")),
        tar(("a", tarfile.REGTYPE, "x"), ("b", tarfile.REGTYPE, "x"))[:1024],
        tar(("a", tarfile.REGTYPE, "x" * 2000))[:1024],
        b"not a tar" * 100_000,
    ],
    ids=["parent", "absolute", "link", "hard link", "pipe", "cut between", "cut within", "garbage"],
)
def test_a_bad_archive_is_refused_and_writes_nothing_outside(executor, archive):
    executor.out("mkdir out; echo old >out/f")
    assert executor.call("PUT", "/archive", archive, path="in")[1]["code"] == "bad_archive"
    assert executor.out("cat out/*; stat -c %h out/f") == "old\n1\n"


def test_a_member_replaces_a_link_and_does_not_write_through_it(executor):
    executor.out("echo old >f; mkdir in; ln -s ../f in/f")
    assert executor.call("PUT", "/archive", tar(("f", tarfile.REGTYPE, "new")), path="in") == (
        200,
        {"size": 3},
    )
    assert executor.out("cat f in/f") == "old\nnew"
