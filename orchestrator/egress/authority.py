"""The certificate authority that sandboxes trust, so that the proxy can open TLS for bound hosts."""

import logging
import os
import re
import secrets
import ssl
import tempfile
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from orchestrator.egress.rules import as_address

logger = logging.getLogger(__name__)

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", re.ASCII)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, *, ca: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # A sandbox on another machine may have another time.
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def operator_roots() -> str:
    """The certificates in the service's SSL_CERT_FILE, without any key that the file also holds."""
    if not (path := os.environ.get("SSL_CERT_FILE")):
        return ""
    try:
        found = _CERTIFICATE.findall(Path(path).read_text("latin-1"))
        problem = "it holds no certificate in PEM"
    except OSError as error:
        found, problem = [], str(error.strerror)
    if not found:
        logger.warning("SSL_CERT_FILE names %s, which is of no use: %s", path, problem)
    return "".join(f"{certificate}\n" for certificate in found)


class Authority:
    @staticmethod
    def generate() -> bytes:
        """A new authority. This holds its private key, so store it sealed."""
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name(f"sandbox-orchestrator egress {secrets.token_hex(4)}")
        certificate = _draft(name, key, 30 * 365, ca=True).issuer_name(name).sign(key, hashes.SHA256())
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())
        return private + certificate.public_bytes(Encoding.PEM)

    def __init__(self, saved: bytes) -> None:
        key = serialization.load_pem_private_key(saved, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self._certificate = x509.load_pem_x509_certificate(saved)
        self.certificate_pem = self._certificate.public_bytes(Encoding.PEM).decode()
        self._context_of_the_day = lru_cache(maxsize=256)(self._issue)

    def server_context(self, *hosts: str) -> ssl.SSLContext:
        return self._context_of_the_day(hosts, date.today())

    def _issue(self, hosts: tuple[str, ...], _day: date) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ip) if (ip := as_address(host)) else x509.DNSName(host) for host in hosts]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        leaf = (
            _draft(_name(hosts[0][:64]), key, 30, ca=False)
            .issuer_name(self._certificate.subject)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` loads keys only from files, so this one is written under a password that stays in memory.
        password = secrets.token_hex(32).encode()
        encryption = serialization.BestAvailableEncryption(password)
        with tempfile.NamedTemporaryFile() as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption))
            file.write(leaf.public_bytes(Encoding.PEM))
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context
