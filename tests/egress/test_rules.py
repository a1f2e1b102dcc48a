import subprocess
from ipaddress import ip_address

import pytest

from orchestrator.egress.environment import sandbox_environment
from orchestrator.egress.rules import Binding, Destination, Refusal, Rules, check_destinations, embedded
from orchestrator.errors import InvalidRequest
from orchestrator.secrets.masking import Masker

NOT_PUBLIC = [
    *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "192.0.0.8"),
    *("::1", "fe80::1", "fd00::1", "fec0::1", "::10.0.0.1", "64:ff9b:1::1", "2001::1", "240.0.0.1"),
    *("::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"),
]
PUBLIC = ["93.184.215.14", "2606:2800::1", "::ffff:93.184.215.14", "64:ff9b::93.184.215.14"]


def rules(*allow, bound=()):
    return Rules("ci", allow, (Binding("T", 1, "holder", "the-value", bound),) if bound else (), Masker())


def passes(allow, address, *, local=False, own=False):
    try:
        rules(*allow).check_address(
            Destination("a.example.com", 443), ip_address(address), local=local, own=own
        )
    except Refusal:
        return False
    return True


@pytest.mark.parametrize(
    ("entry", "host", "port", "listed"),
    [
        ("Example.COM.", "example.com", 22, True),
        ("example.com", "a.example.com", 443, False),
        ("example.com:8443", "example.com", 8443, True),
        ("example.com:8443", "example.com", 443, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("[0:0::1]:80", "::1", 80, True),
        ("::1", "::1", 80, True),
    ],
)
def test_an_entry_lists_what_it_says(entry, host, port, listed):
    check_destinations([entry])
    assert bool(rules(entry).listing(Destination(host, port))) == listed


@pytest.mark.parametrize(
    "entry",
    [
        *("", "*", "*.", "a.*.com", "a b", "a.com/path", "a.com:0", "a.com:70000", "a.com:", "me@a.com"),
        *("10.0.0.0/8", "*.10.0.0.1", "2130706433", "0x7f.1", "127.1", "fe80::1%eth0", "@private", "é.com"),
        *("ftp://a.com", "://a.com", "a.com\n", "a'b.com"),
    ],
)
@pytest.mark.parametrize("binding", [False, True])
def test_a_bad_entry_is_refused_by_name(entry, binding):
    with pytest.raises(InvalidRequest) as error:
        check_destinations(["example.com", entry], binding=binding)
    assert repr(entry) in str(error.value)


def test_only_a_binding_takes_a_scheme_and_only_a_profile_takes_public():
    check_destinations(["http://example.com"], binding=True)
    check_destinations(["@public"])
    with pytest.raises(InvalidRequest):
        check_destinations(["http://example.com"])
    with pytest.raises(InvalidRequest):
        check_destinations(["@public"], binding=True)


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_an_address_that_is_not_public_needs_its_exact_name_or_address(address):
    assert not passes(["@public", "*.example.com"], address)
    assert not passes([address], address)
    assert passes(["a.example.com"], address)
    assert passes(["*.example.com", address], address)


@pytest.mark.parametrize("address", PUBLIC)
def test_a_public_address_passes_unless_it_is_this_machine(address):
    assert passes(["@public"], address)
    assert passes(["*.example.com"], address)
    assert not passes(["@public"], address, local=True)
    assert not passes(["a.example.com", address], address, own=True)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "::ffff:0.0.0.0", "224.0.0.1", "ff02::1"])
def test_what_is_not_one_host_never_passes(address):
    assert not passes(["a.example.com", address], address)


@pytest.mark.parametrize("address", ["::ffff:127.0.0.1", "64:ff9b::7f00:1", "2002:7f00:1::5"])
def test_an_ipv4_address_is_recognised_inside_an_ipv6_one(address):
    assert str(embedded(ip_address(address))) == "127.0.0.1"


def test_a_binding_does_not_show_its_value():
    assert "the-value" not in repr(rules(bound=("example.com",)))


def test_a_sandbox_gets_only_the_variables_that_it_needs():
    assert sandbox_environment(rules("example.com"), direct=True) == {}
    variables = sandbox_environment(rules("example.com"), direct=False)
    assert "localhost" in variables["no_proxy"]
    assert "SSL_CERT_FILE" not in variables
    variables = sandbox_environment(rules(bound=("localhost:8443",)), direct=True)
    assert variables["NO_PROXY"] == "127.0.0.1,::1,0.0.0.0"
    assert "SSL_CERT_FILE" in variables
    assert "the-value" not in str(variables)


@pytest.mark.parametrize(
    ("url", "offered"),
    [
        ("https://a.test/x", True),
        ("https://me@a.test:8443/x", True),
        ("https://x.y.b.test", True),
        ("http://c.test:81", True),
        ("https://[::1]:8443", True),
        ("http://a.test", False),
        ("http://c.test", False),
        ("https://a.test.example", False),
        ("https://b.test", False),
    ],
)
def test_git_is_offered_the_placeholder_for_bound_hosts_alone(url, offered):
    variables = sandbox_environment(
        rules(bound=("a.test", "*.b.test", "http://c.test:81", "::1")), direct=False
    )
    command = ["sh", "-c", variables["GIT_CONFIG_VALUE_0"][1:] + " get"]
    scheme, _, host = url.removesuffix("/x").replace("me@", "").partition("://")
    asked = f"protocol={scheme}\nhost={host}\n" + "username=me\n" * ("me@" in url)
    answer = subprocess.check_output(command, input=asked, text=True)
    assert answer == f"username={'me' if 'me@' in url else 'x-access-token'}\npassword=holder\n" * offered
