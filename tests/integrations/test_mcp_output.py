import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Observation
from orchestrator.integrations.mcp.plain import resolve
from orchestrator.integrations.mcp.results import MAX_CHARACTERS, MAX_IMAGES, describe


@pytest.mark.parametrize(
    ("printed", "read"),
    [
        ("\x1b[1;31mFAILED\x1b(B\x1b[m a\tb\r\n", "FAILED a\tb\n"),
        ("  0%\r 50%\r100%\ndone\n", "100%\ndone\n"),
        ("downloading\r\x1b[Kok\n", "ok\n"),
        ("long status\x1b[2K\x1b[1Gok", "ok"),
        ("a 0%\nb 0%\n\x1b[2Aa 99%\nb 42%\n", "a 99%\nb 42%\n"),
        ("one\ntwo\nthree\n\x1b[2F\x1b[Jend\n", "one\nend\n"),
        ("wait |\b/\b-\bok\n", "wait ok\n"),
        ("\x1b[?25l\x1b]0;title\x07\x1b]8;;http://example.com\x1b\\link\x1b]8;;\x1b\\\x1b[?25h", "link"),
        ("before\n\x1b[H\x1b[2Jafter\n", "before\nafter\n"),
        ("\x1b]0;never closed\nnext\n", "\nnext\n"),
        ("a\0b\0", "a␀b␀"),
        ("\x1b[1;2;3Aodd 中文\n", "odd 中文\n"),
        ("ab\x1b[1D\x1b[1Kc\x1b[9999Cd", " c" + " " * 198 + "d"),
        ("x" * 5000 + "\ry", "y" + "x" * 4999),
    ],
)
def test_output_reads_as_it_would_have_ended_up_on_a_terminal(printed, read):
    assert resolve(printed) == read


@given(st.lists(st.sampled_from([*"\x1b[];?0129AaBCDEFGHJKm#%\r\n\b\t\x07\x9b\x9d²中", "\x1b[", "9999"])))
def test_no_output_leaves_a_control_character_or_raises(pieces):
    assert all(c.isprintable() or c in "\n\t" for c in resolve("".join(pieces)))


def test_a_flood_keeps_its_ends_all_of_a_short_stderr_and_the_exit_code():
    flood = "".join(f"line {number}\n" for number in range(50_000))
    seen = Observation(action_id="a", status="ok", stdout=flood, stderr="no space\n", exit_code=2)
    text = describe(seen, "").content[0].text
    assert len(text) < MAX_CHARACTERS + 200
    assert text.startswith("line 0\n")
    assert "left out" in text
    assert text.endswith("line 49999\n[stderr]\nno space\n[exit code 2]")


def test_images_past_the_limit_are_counted_and_left_out():
    images = [{"media_type": "image/png", "data": data} for data in ["A" * 6_000_000, *["AAAA"] * 10]]
    note, *shown = describe(Observation(action_id="a", status="ok", images=images), "").content
    assert [image.data for image in shown] == ["AAAA"] * MAX_IMAGES
    assert note.text.startswith("[3 of the images left out")
