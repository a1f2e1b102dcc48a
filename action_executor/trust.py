"""Keeps TRUST_FILE as the image's own roots plus the proxy's certificate."""

from __future__ import annotations

import os

from action_executor import files
from action_executor.protocol import MAX_FILE_TEXT, TRUST_FILE
from action_executor.system import Suppress, read_file
from action_executor.wire import Refusal

_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def _version(path: str) -> tuple[int, int, int] | None:
    with Suppress(OSError):
        info = os.stat(path)
        return info.st_ino, info.st_size, info.st_mtime_ns
    return None


class Trust:
    def __init__(self, certificate: str, image_environment: dict[str, str]) -> None:
        self.certificate = certificate
        named = image_environment.get("SSL_CERT_FILE", TRUST_FILE)
        self._candidates = _ROOTS if named == TRUST_FILE else (named, *_ROOTS)
        self._written: object = None

    async def keep(self) -> None:
        """Writes the file again if a command has removed or changed it, or the image's roots."""
        roots = next(filter(os.path.isfile, self._candidates), "")
        if self._written == (_version(roots), _version(TRUST_FILE)):
            return
        # With /tmp full, commands must still run: one of them will make room.
        with Suppress(Refusal, OSError):
            if os.path.islink(TRUST_FILE):
                os.unlink(TRUST_FILE)
            await files.replace(
                TRUST_FILE, read_file(roots) + b"\n" + self.certificate.encode(), MAX_FILE_TEXT
            )
            self._written = (_version(roots), _version(TRUST_FILE))
