import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from orchestrator.backends import bundle
from tests.support.images import needs_bubblewrap


def test_concurrent_builders_get_one_bundle_that_every_user_can_read(tmp_path):
    with ThreadPoolExecutor() as pool:
        (built,) = set(pool.map(bundle.build, [tmp_path] * 3))
    assert list(tmp_path.iterdir()) == [built.path]
    assert {path.lstat().st_mode & 0o777 for path in (built.path, *built.path.rglob("*"))} == {0o644, 0o755}


def test_a_bundle_is_reused_until_an_input_changes(tmp_path, monkeypatch):
    bash = tmp_path / "bash"
    bash.write_bytes(bundle._bash().read_bytes())
    monkeypatch.setattr(bundle, "_bash", lambda: bash)
    first = bundle.build(tmp_path / "cache")
    (first.path / "mark").touch()
    assert (bundle.build(tmp_path / "cache").path / "mark").exists()
    bash.write_bytes(bash.read_bytes() + b"\0")
    assert bundle.build(tmp_path / "cache").digest != first.digest


@needs_bubblewrap
def test_a_written_bundle_needs_nothing_else_in_the_file_system(tmp_path):
    subprocess.run([sys.executable, "-m", bundle.__name__, tmp_path], check=True)
    modules = (
        "tarfile, json, re, subprocess, select, shutil, gzip, pty, socket, hashlib, dataclasses, fnmatch"
    )
    alone = ["bwrap", "--unshare-all", "--ro-bind", tmp_path, bundle.BUNDLE_DIR]
    code = f"import {modules}, action_executor.server; print(json.dumps('é'))"
    assert subprocess.check_output([*alone, *bundle.LAUNCH[:-1], "-c", code]) == b'"\\u00e9"\n'
