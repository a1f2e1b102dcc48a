"""Archives that no honest executor would send are made by hand here."""

import io
import os
import tarfile

import pytest

from orchestrator.client.archives import pack, unpack
from orchestrator.errors import BadArchive


def archive(*members):
    """Each member is (name, bytes) or (name, tar type, link target)."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, kind, *link in members:
            member = tarfile.TarInfo(name)
            if isinstance(kind, bytes) and not link:
                member.size, member.mode = len(kind), 0o6777
                tar.addfile(member, io.BytesIO(kind))
            else:
                member.type, member.linkname = kind, link[0]
                tar.addfile(member)
    data.seek(0)
    return data


@pytest.mark.parametrize(
    "members",
    [
        lambda _: [("../outside/file", b"new")],
        lambda outside: [(f"{outside}/file", b"new")],
        lambda outside: [("link", tarfile.SYMTYPE, str(outside)), ("link/file", b"new")],
        lambda outside: [("link", tarfile.SYMTYPE, f"{outside}/file"), ("link", b"new")],
        lambda outside: [("link", tarfile.SYMTYPE, str(outside)), ("link/planted", tarfile.SYMTYPE, "x")],
        lambda outside: [("hard", tarfile.LNKTYPE, f"{outside}/file")],
        lambda outside: [("link", tarfile.SYMTYPE, str(outside)), ("hard", tarfile.LNKTYPE, "link/file")],
    ],
)
def test_an_archive_that_reaches_outside_writes_nothing(tmp_path, members):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("old")
    with pytest.raises(BadArchive):
        unpack(archive(("good", b"x"), *members(outside)), tmp_path / "dest")
    assert sorted(tmp_path.rglob("*")) == [outside, outside / "file"]
    assert (outside / "file").read_text() == "old"


def test_links_that_lead_outside_are_left_out_and_named(tmp_path):
    links = {"here": ".", "up": "here/..", "absolute": str(tmp_path), "fine": "file"}
    data = archive(("file", b"x"), *((name, tarfile.SYMTYPE, to) for name, to in links.items()))
    assert unpack(data, tmp_path / "dest") == ["up", "absolute"]
    assert sorted(os.listdir(tmp_path / "dest")) == ["file", "fine", "here"]


def test_setuid_bits_and_devices_are_dropped(tmp_path):
    unpack(archive(("file", b"x"), ("device", tarfile.CHRTYPE, "")), tmp_path)
    assert os.listdir(tmp_path) == ["file"]
    assert (tmp_path / "file").stat().st_mode & 0o7777 == 0o755


def test_a_link_already_in_the_destination_is_not_written_through(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "dest").mkdir()
    (tmp_path / "dest/sub").symlink_to(tmp_path / "outside")
    with pytest.raises(FileExistsError, match="sub"):
        unpack(archive(("a", b"x"), ("sub/file", b"x")), tmp_path / "dest")
    assert os.listdir(tmp_path / "outside") == []
    assert os.listdir(tmp_path / "dest") == ["sub"]


def test_a_cut_archive_replaces_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(BadArchive):
        unpack(io.BytesIO(archive(("a", b"new"), ("b", bytes(5000))).read(3000)), tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_packing_skips_a_pipe_and_does_not_follow_links(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(".")
    with tarfile.open(fileobj=io.BytesIO(b"".join(pack(tmp_path)))) as tar:
        assert [(member.name, member.linkname) for member in tar] == [("loop", ".")]
