import pytest

from orchestrator.cli.envfiles import read_entries
from orchestrator.cli.options import read_text
from orchestrator.errors import InvalidRequest

ENTRIES = {"TOKEN": "pa$word${HOME}#1", "KEY": "line one\nline two"}
CLEAN = 'TOKEN=pa$word${HOME}#1\nKEY="line one\nline two"\n'


def read(tmp_path, content):
    (tmp_path / ".env").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_entries(read_text(tmp_path / ".env"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN + CLEAN,
        "# keys\n\nexport TOKEN = 'pa$word${HOME}#1'  # ours\n\n  KEY=\"line one\\nline two\"  \n\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(tmp_path, content) == ENTRIES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("A=hunter2hunter2\n".encode("utf-16"), "UTF-8"),
        ("A=hunter2hunter2\n".encode("utf-16-le"), "UTF-8"),
        ("A=hunter2hunter\xe9\n".encode("cp1252"), "UTF-8"),
        ("A=first-line\n\nhunter2hunter2\n", "line 3 is not NAME=value"),
        ("A: hunter2hunter2\n", "line 1 is not NAME=value"),
        ('A="hunter2hunter2\n', "line 1 is not NAME=value"),
        ("hunter2/hunter2==\n", "line 1 has a name"),
        ("A=\u201chunter2hunter2\u201d\n", "line 1 has curly quotes"),
        ("A=hunter2hunter2\nA=hunter2hunter3\n", "line 2 gives an earlier name another value"),
    ],
)
def test_a_doubtful_file_is_refused_by_cause_without_quoting_it(tmp_path, content, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        read(tmp_path, content)
    assert "hunter2" not in str(refusal.value)
