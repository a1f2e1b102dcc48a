"""The image `host`: this machine's /usr, and just so much of /etc as makes it work."""

import fnmatch
import glob
import os
from dataclasses import dataclass
from functools import cache

ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
PASSWD = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
GROUP = "root:x:0:\nnogroup:x:65534:\n"
NSSWITCH = "passwd: files\ngroup: files\nhosts: files dns\n"

_TOP = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Named one by one, because the rest of /etc holds keys and passwords.
_ETC = (
    "alternatives",
    "ld.so.cache",
    "ld-musl-*.path",
    "ssl/certs",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "ca-certificates/extracted",
    "pki/ca-trust/extracted",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "pki/tls/openssl.cnf",
    "crypto-policies/back-ends",
    "fonts",
    "java*/security/java.security",
    "mime.types",
    "os-release",
    "protocols",
    "services",
)


@dataclass(frozen=True)
class HostFiles:
    binds: list[str]
    """To be mounted read-only, each at its own path."""
    links: dict[str, str]
    """Path -> target."""


def may_bind(path: str) -> bool:
    return path in _TOP or any(fnmatch.fnmatch(path, f"/etc/{name}") for name in _ETC)


@cache
def host_files() -> HostFiles:
    paths = [*filter(os.path.exists, _TOP), *(p for name in _ETC for p in sorted(glob.glob(f"/etc/{name}")))]
    links = {
        path: os.path.realpath(path)
        for path in paths
        if os.path.islink(path) and os.path.realpath(path).startswith("/usr/")
    }
    return HostFiles([path for path in paths if path not in links and os.path.exists(path)], links)
