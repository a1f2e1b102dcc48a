"""Masking on every way out of a real sandbox."""

import base64
import io
import json
import secrets
from types import SimpleNamespace

import pytest

from orchestrator import errors
from tests.support.leaks import holds_planted, leaks, plant


@pytest.fixture(scope="module")
def box(each_service):
    """A conversation with TOKEN, which has a retired value too, and a multi-line KEY."""
    name = f"t_{secrets.token_hex(5)}"
    retired, value, key = plant(), plant() + '/+ "?', "\n".join(["ab", plant(), "cd", plant(), "ef"])
    with each_service.client() as client:
        for secret, text in ((name, retired), (name, value), (f"{name}_key", key)):
            client.secrets.put(secret, text)
        client.profiles.put(name, secrets={"TOKEN": name, "KEY": f"{name}_key"})
        with client.conversation(profile=name, labels={"note": value}, delete=True) as c:
            yield SimpleNamespace(c=c, value=value, retired=retired, key=key, mask=f"[masked:{name}]")
            assert not holds_planted(json.dumps([event.data for event in c.events()]))
            assert leaks(each_service) == []


def test_output_is_masked_in_every_encoding(box):
    code = "import os, json, urllib.parse as u; t = os.environ['TOKEN']; print(u.quote(t), json.dumps(t))"
    seen = box.c.run(f'echo "$TOKEN"; python3 -c "{code}"; echo "me:$TOKEN" | base64 >&2')
    assert seen.stdout == f'{box.mask}\n{box.mask} "{box.mask}"\n'
    assert box.mask in seen.stderr
    assert seen.masked
    assert not box.c.run("echo plain").masked


def test_a_value_that_grep_highlights_is_masked(box):
    seen = box.c.run('echo "$TOKEN" | grep --color=always secret')
    assert seen.stdout == f"{box.mask}\n"


def test_a_retired_value_is_masked_and_the_command_runs_as_it_was_sent(box):
    seen = box.c.run(f"echo {box.retired} $V; echo {box.retired} | wc -c", env={"V": box.retired})
    assert seen.stdout == f"{box.mask} {box.mask}\n{len(box.retired) + 1}\n"
    recorded = [event.data for event in box.c.events() if event.kind == "action"][-1]
    assert recorded["command"].startswith(f"echo {box.mask} $V")
    assert recorded["env"] == {"V": box.mask}
    assert box.c.info.labels == {"note": box.mask}


@pytest.mark.parametrize("raw", [False, True])
def test_a_value_that_trickles_out_is_masked_live(box, raw):
    pieces = []
    trickle = 'for ((i = 0; i < ${#TOKEN}; i += 3)); do printf %s "${TOKEN:i:3}"; sleep 0.01; done'
    box.c.run(f"echo before; {trickle}; printf ' plant'", on_output=pieces.append, raw=raw)
    text = "".join(base64.b64decode(piece.base64).decode() if raw else piece.text for piece in pieces)
    assert text == f"before\n{box.mask} plant"


@pytest.mark.parametrize("shown", [1, 9, 30])
def test_no_part_of_a_value_shows_at_the_truncation_point(box, shown):
    dots = "." * (100 - shown)
    seen = box.c.run(f'printf %s {dots} "$TOKEN"; seq 100000; printf %s "$TOKEN" {dots}', max_output=200)
    head, _, tail = seen.stdout.split("\n")
    assert (head, tail, seen.truncated) == (dots + box.mask, box.mask + dots, True)


def test_a_range_of_lines_inside_a_value_is_masked(box):
    box.c.run('printf "first\\n%s\\nlast\\n" "$KEY" > key.txt')
    mask = box.mask.replace("]", "_key]")
    assert box.c.read("key.txt").content == f"first\n{mask}\nlast\n"
    assert box.c.read("key.txt", 4, 4).content == mask
    assert box.c.read("key.txt", 6, 7).content == f"{mask}\nlast\n"


def test_errors_are_masked(box):
    for failed in (box.c.read(box.retired), box.c.run("true", cwd=f"/{box.retired}")):
        assert box.mask in failed.error.message
    with pytest.raises(errors.FileNotFound) as caught:
        box.c.download(box.retired, io.BytesIO())
    assert not holds_planted(str(caught.value))


def test_a_masked_read_cannot_be_written_back_and_a_download_is_exact(box):
    box.c.run('printf "token=%s\\ndebug=0\\n" "$TOKEN" > app.env')
    changed = box.c.read("app.env").content.replace("debug=0", "debug=1")
    assert box.c.write("app.env", changed).error.code == "masked_content"
    assert box.c.write("notes.txt", changed).status == "ok"
    assert box.c.edit("app.env", "debug=0", "debug=2").status == "ok"
    box.c.download("app.env", exact := io.BytesIO())
    assert exact.getvalue().decode() == f"token={box.value}\ndebug=2\n"
