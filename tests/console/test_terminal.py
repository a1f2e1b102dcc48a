"""The CLI's tables and messages keep text as text."""

import sys
import unicodedata

from orchestrator.cli.terminal import inert, print_fields, print_json, print_table, say
from tests.cli.conftest import Sandboxctl

HOSTILE = "[link=x][red]a[/red] :smile: \x1b[2J\x1b]0;t\x07\r\x9b\u202e\u200f"
SHOWN = r"[link=x][red]a[/red] :smile: \x1b[2J\x1b]0;t\x07\r\x9b\u202e\u200f"


def test_no_control_or_reordering_character_is_left():
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    left = inert("".join(map(chr, range(sys.maxunicode + 1))))
    assert not {"\u061c", "\u200e", "\u200f"} & set(left)
    assert not [c for c in left if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")]
    assert not [c for c in left if unicodedata.bidirectional(c) in reordering]


def test_each_printer_shows_markup_as_it_is_and_controls_escaped(capsys):
    print_table(["name"], [[HOSTILE + "\nforged row"], [[HOSTILE]], [{HOSTILE: HOSTILE}]])
    print_fields({"label": HOSTILE})
    say(HOSTILE)
    out, err = capsys.readouterr()
    assert out.split("\n") == [
        "NAME",
        rf"{SHOWN}\nforged row",
        SHOWN,
        f"{SHOWN}={SHOWN}",
        f"label  {SHOWN}",
        "",
    ]
    assert err == SHOWN + "\n"
    print_json(HOSTILE + "\x7f")
    assert capsys.readouterr().out.strip().isprintable()


def test_a_sandboxs_text_is_inert_in_the_trace_and_in_errors(service, conversation, tmp_path):
    ctl = Sandboxctl(tmp_path, url=service.url, api_key=service.api_key)
    conversation.run("cat", stdin=HOSTILE)
    trace = ctl("trace", conversation.id).stdout.decode()
    error = ctl("cp", f"{conversation.id}:{HOSTILE}", "here", status=1).stderr.decode()
    for text in (trace, error):
        assert SHOWN in text
        assert text.replace("\n", "").isprintable()
