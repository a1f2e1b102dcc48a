import base64
import hashlib
import json
import textwrap
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from orchestrator.errors import InvalidRequest
from orchestrator.models.secrets import MAX_BYTES
from orchestrator.secrets.masking import MARKER, Masker, check_maskable

VALUE = 'p@ss/w+rd "é"?>>>???~ & more'
KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEF\nAASCBKcwggSjAgEAAoIBAQC7\nab==\n-----END KEY-----"

values = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=8, max_size=90).filter(
    lambda value: len(value.strip()) >= 8
)
cuts = st.lists(st.integers(0, 400), max_size=12)


def masker_of(**secrets):
    return Masker().extended(secrets.items())


def streamed(stream, data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return b"".join(stream.feed(data[start:end]) for start, end in pairwise(edges)) + stream.flush()


def token(number):
    return "tok_" + hashlib.sha1(b"%d" % number).hexdigest()


@pytest.mark.parametrize(
    "value", ["", "short", "  seven77 \n", "has a \0 in it", "lone \ud800 surrogate", "x" * (MAX_BYTES + 1)]
)
def test_a_value_that_cannot_be_masked_is_refused(value):
    with pytest.raises(InvalidRequest):
        check_maskable(value)


@pytest.mark.parametrize("length", [8, MAX_BYTES])
def test_the_shortest_and_the_longest_value_are_masked(length):
    value = "".join(map(token, range(2000)))[:length]
    check_maskable(value)
    assert masker_of(A=value).mask_text(f"<{value}>") == "<[masked:A]>"


def test_an_empty_masker_changes_and_holds_nothing():
    assert Masker().mask(b"anything") == Masker().stream().feed(b"anything") == b"anything"
    assert Masker().margin == 0


def test_extending_leaves_the_original_as_it_was():
    first = masker_of(A="first-value")
    second = first.extended([("B", "second-value")])
    assert first.mask_text("first-value second-value") == "[masked:A] second-value"
    assert MARKER.findall(second.mask_text("first-value second-value")) == ["A", "B"]


@pytest.mark.parametrize(
    "form",
    [
        VALUE,
        quote(VALUE),
        quote(VALUE, safe=""),
        quote(VALUE, safe="").lower(),
        quote_plus(VALUE),
        json.dumps(VALUE)[1:-1],
        json.dumps(VALUE, ensure_ascii=False)[1:-1],
        json.dumps(VALUE)[1:-1].replace("/", "\\/"),
        json.dumps(VALUE, ensure_ascii=False)[1:-1].replace(">", "\\u003e").replace("&", "\\u0026"),
    ],
)
def test_url_and_json_encodings_are_masked(form):
    assert masker_of(A=VALUE).mask_text(f"é\udc80={form};") == "é\udc80=[masked:A];"


def test_a_value_in_a_host_name_is_masked_in_lower_case():
    assert masker_of(A="Tok_AbCdEf").mask_text("tok_abcdef.example.com") == "[masked:A].example.com"


def test_a_value_saved_with_a_newline_is_masked_without_it():
    assert masker_of(A="the-value\n").mask(b"the-value, the-value\n") == b"[masked:A], [masked:A]\n"


def test_a_multi_line_value_is_masked_whole_and_by_line():
    masker = masker_of(KEY=KEY)
    assert masker.mask_text(KEY) == masker.mask_text(KEY.replace("\n", "\r\n")) == "[masked:KEY]"
    assert masker.mask_text(textwrap.indent(KEY, "> ")).splitlines()[1:3] == ["> [masked:KEY]"] * 2
    assert masker.mask_text("-----BEGIN KEY-----\nanother") == "-----BEGIN KEY-----\nanother"


def test_overlapping_values_leave_nothing_of_either():
    masker = masker_of(A="abcdefgh12", B="gh12345678", C="abcdefgh", D="zzzzzzzz")
    assert masker.mask(b"<abcdefgh12345678>") == b"<[masked:A][masked:B]>"
    assert masker.mask(b"abcdefgh1 " + b"z" * 50) == b"[masked:C]1 [masked:D]"


@given(
    value=values,
    before=st.integers(0, 120),
    encode=st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]),
    columns=st.sampled_from([60, 64, 76, 10_000]),
    newline=st.sampled_from([b"\n", b"\r\n"]),
    cuts=cuts,
)
def test_base64_is_masked_at_any_alignment_wrapping_and_split(value, before, encode, columns, newline, cuts):
    raw = value.strip().encode()
    text = encode(b"\xfe" * before + raw + b"\xfe" * 5)
    data = newline.join(text[at : at + columns] for at in range(0, len(text), columns)) + newline
    masker = masker_of(A=value)
    masked = masker.mask(data)
    shown = masked.replace(b"[masked:A]", b"").replace(newline, b"")
    assert len(shown) <= len(text) - len(raw) * 4 // 3 + 1
    assert streamed(masker.stream(), data, cuts) == masked
    assert streamed(masker.stream(), data, range(len(data))) == masked


@pytest.mark.parametrize("value", ["8 chars!", token(1) * 3])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_wrapped_base64_is_masked_wherever_the_line_and_the_chunk_end(value, newline):
    masker = masker_of(A=value)
    for before in range(120):
        data = base64.encodebytes(bytes(before) + value.encode()).replace(b"\n", newline)
        masked = masker.mask(data)
        assert masked.count(b"[masked:A]") == 1
        assert streamed(masker.stream(), data, range(len(data))) == masked


@given(data=st.data(), secrets=st.lists(st.text("ab", min_size=8, max_size=24), min_size=1, max_size=4))
def test_exactly_the_bytes_of_values_are_hidden_over_any_split(data, secrets):
    pieces = st.sampled_from(secrets) | st.text("ab\n", max_size=6)
    text = "".join(data.draw(st.lists(pieces, max_size=12))).encode()
    expected = bytearray(text)
    for secret in secrets:
        for at in range(len(text)):
            if text.startswith(secret.encode(), at):
                expected[at : at + len(secret)] = b"*" * len(secret)
    masker = Masker().extended((f"S{number}", secret) for number, secret in enumerate(secrets))
    names = frozenset(f"S{number}" for number in range(4))
    assert streamed(masker.blanking_stream(names), text, data.draw(cuts)) == expected
    assert streamed(masker.stream(), text, data.draw(cuts)) == masker.mask(text)
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    shown = MARKER.sub("", masker.mask_slice(text, start, end).decode())
    assert shown == expected[start:end].decode().replace("*", "")


@given(value=values, before=st.binary(max_size=20), after=st.binary(max_size=20), cuts=cuts)
def test_any_value_is_masked_over_any_split(value, before, after, cuts):
    masker = masker_of(A=value)
    data = before + value.encode() + after
    assert b"[masked:A]" in masker.mask(data)
    assert streamed(masker.stream(), data, cuts) == masker.mask(data)


@given(
    secrets=st.lists(st.text("abc-", min_size=8, max_size=40), min_size=1, max_size=3),
    fillers=st.lists(st.tuples(st.sampled_from([".", "\n", ".\r\n"]), st.integers(1, 70_000)), max_size=6),
)
def test_values_are_found_at_any_place_in_long_output(secrets, fillers):
    masker = Masker().extended(("A", secret) for secret in secrets)
    gaps = [filler * count for filler, count in fillers]
    text = "".join(gap + secrets[number % len(secrets)] for number, gap in enumerate(gaps))
    assert masker.mask_text(text) == "".join(gap + "[masked:A]" for gap in gaps)


COLOURS = st.sampled_from(["\x1b[01;31m\x1b[K", "\x1b[m\x1b[K", "\x1b[38;2;255;0;0m"])


@given(value=values, codes=st.lists(st.tuples(st.integers(0, 90), COLOURS), max_size=12), cuts=cuts)
def test_a_value_with_colour_codes_in_it_is_masked_over_any_split(value, codes, cuts):
    assume("\x1b" not in value)
    characters, masker = list(value.strip()), masker_of(A=value)
    for place, code in codes:
        characters[place % (len(characters) - 1)] += code
    data = f"\x1b[1m\0\x1b[32m{''.join(characters)}\x1b[m\0".encode()
    masked = b"\x1b[1m\0\x1b[32m[masked:A]\x1b[m\0"
    assert masker.mask(data) == streamed(masker.stream(), data, cuts) == masked
    assert streamed(masker.stream(), data, range(len(data))) == masked
    assert masker.mask_slice(data, 0, 14) == b"\x1b[1m\0\x1b[32m[masked:A]"


def test_the_margin_is_enough_context_for_any_cut():
    masker = masker_of(A=token(1) * 4)
    data = b"." * 1000 + b"\n" + base64.encodebytes(bytes(54) + (token(1) * 4).encode()) + b"." * 1000
    for cut in range(980, 1350):
        first = cut - masker.margin
        assert masker.mask_slice(data[: cut + masker.margin], 0, cut) == masker.mask_slice(data, 0, cut)
        assert masker.mask_slice(data[first:], cut - first, 3000) == masker.mask_slice(data, cut, 3000)


def test_a_blanking_stream_leaves_other_secrets_alone():
    stream = masker_of(A="first-value", B="second-value").blanking_stream(frozenset("B"))
    assert stream.feed(b"first-value second-value\n") == b"first-value ************\n"


def test_a_stream_takes_a_new_masker_midway():
    stream = masker_of(A="first-value").stream()
    shown = stream.feed(b"1 first-")
    stream.masker = stream.masker.extended([("B", "second-value")])
    assert shown + stream.feed(b"value second-value\n") == b"1 [masked:A] [masked:B]\n"


def test_a_year_of_rotations_is_masked_and_holds_up_no_prompt():
    masker = Masker().extended(("A", token(number)) for number in range(8700))
    for number in range(8700, 8760):
        masker = masker.extended([("A", token(number))])
    assert masker.gathered().mask_text(f"{token(0)} {token(8759)}") == "[masked:A] [masked:A]"
    assert masker.mask_text(" ".join(map(token, range(8760)))) == " ".join(["[masked:A]"] * 8760)
    stream = masker.stream()
    for chunk in (b"Password: ", b">>> ", b"data: tok\n\n", b"a line that ends in t\n", b"50%\r"):
        assert stream.feed(chunk) == chunk
    assert stream.feed(b"a tok_") == b"a "
    assert stream.flush() == b"tok_"
