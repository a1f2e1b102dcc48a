import hashlib
import io
import os
import tracemalloc

import pytest

from orchestrator import errors
from orchestrator.client.errors import ConnectionLost


@pytest.mark.parametrize("content", [b"", bytes(range(256)), os.urandom(2_500_000)], ids=len)
def test_every_kind_of_source_and_destination_is_exact(shared, tmp_path, content):
    (tmp_path / "source").write_bytes(content)
    path = "odd name?/é&=#%41"
    for source in (content, tmp_path / "source", str(tmp_path / "source"), io.BytesIO(content)):
        shared.upload(b"before", path)
        assert shared.upload(source, path).size == len(content)
        assert shared.download(path) == content
    shared.download(path, tmp_path / "new/copy")
    shared.download(path, sink := io.BytesIO())
    assert (tmp_path / "new/copy").read_bytes() == sink.getvalue() == content


def test_a_large_transfer_takes_little_memory(shared, tmp_path):
    (tmp_path / "up").write_bytes(content := os.urandom(1 << 20) * 48)
    tracemalloc.start()
    try:
        shared.upload(tmp_path / "up", "large")
        shared.download("large", tmp_path / "down")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert hashlib.sha256((tmp_path / "down").read_bytes()).digest() == hashlib.sha256(content).digest()
    assert peak < 12 << 20


def test_a_failed_download_leaves_the_old_file(shared, relay, relayed, tmp_path):
    (old := tmp_path / "old").write_text("old")
    with pytest.raises(errors.FileNotFound):
        shared.download("missing", old)
    shared.upload(bytes(500_000), "cut")
    relay.inject("/files", cut_after=100_000)
    relay.inject("/files", answer=(500, b"broken"))
    with pytest.raises(errors.OrchestratorError, match="500"):
        relayed.attach(shared.id).download("cut", old)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "old")]


def test_a_broken_transfer_starts_again(shared, relay, relayed, tmp_path):
    c, content = relayed.attach(shared.id), os.urandom(1_500_000)
    faults = [relay.inject("PUT", cut_after=0), relay.inject("GET /behind/ingress/v1/c", cut_after=100_000)]
    c.upload(io.BytesIO(content), "again")
    c.download("again", tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == content
    assert all(fault.struck.is_set() for fault in faults)


def test_a_transfer_that_cannot_start_again_fails(shared, relay, relayed):
    c = relayed.attach(shared.id)
    reader, writer = os.pipe()
    os.write(writer, b"piped")
    os.close(writer)
    relay.inject("PUT", cut_after=0)
    with open(reader, "rb") as pipe, pytest.raises(ConnectionLost):
        c.upload(pipe, "piped")
    assert shared.download("piped") == b"piped"
    shared.upload(bytes(500_000), "cut")
    relay.inject("/files", cut_after=100_000)
    with pytest.raises(ConnectionLost):
        c.download("cut", io.BytesIO())


def test_a_folder_keeps_modes_links_and_empty_folders_both_ways(shared, tmp_path):
    source, dest, long = tmp_path / "source", tmp_path / "dest", "é" * 100
    (source / "empty").mkdir(parents=True)
    (source / long).write_bytes(b"\xff")
    (source / "tool").write_text("#!/bin/sh\necho ran\n")
    (source / "tool").chmod(0o755)
    (source / "link").symlink_to("tool")
    shared.upload_dir(source, "project")
    assert shared.run("project/link").stdout == "ran\n"
    dest.mkdir()
    (dest / "mine").write_text("kept")
    shared.download_dir("project", dest)
    assert sorted(os.listdir(dest)) == ["empty", "link", "mine", "tool", long]
    assert os.readlink(dest / "link") == "tool"
    assert (dest / "tool").stat().st_mode & 0o777 == 0o755
    assert (dest / long).read_bytes() == b"\xff"
    with pytest.raises(errors.NotAFile):
        shared.download("project")
