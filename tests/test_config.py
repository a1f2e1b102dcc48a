import os
import re

import pytest

from orchestrator.config import Settings, load_settings
from orchestrator.errors import ConfigError
from tests.support.docs import PAGES


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ORCHESTRATOR_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ORCHESTRATOR_STATE_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path / "config.toml"


def test_an_argument_beats_a_variable_which_beats_the_file(config, monkeypatch):
    config.write_text('port = 1\nhost = "file"\nimage = "file"')
    monkeypatch.setenv("ORCHESTRATOR_PORT", "2")
    monkeypatch.setenv("ORCHESTRATOR_HOST", "variable")
    settings = load_settings(port=3, host=None)
    assert (settings.port, settings.host, settings.image) == (3, "variable", "file")


def test_a_file_saved_on_windows_reads_the_same(config):
    config.write_bytes(b'\xef\xbb\xbfport = 9\r\nmax_request_size = "2MiB"\r\n')
    assert (load_settings().port, load_settings().max_request_size) == (9, 2 << 20)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"prot = 1", "prot: no such setting"),
        (b"port = ", "line 1|end of document"),
        ("port = 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(config, content, cause):
    config.write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        load_settings()


def test_every_setting_is_documented():
    page = PAGES["configuration"].read_text()
    assert set(Settings.model_fields) <= set(re.findall(r"`(\w+)`", page))
