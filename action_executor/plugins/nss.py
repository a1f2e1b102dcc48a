"""Chromium reads no file of trusted roots, only an NSS database. This makes one, with Chromium's own NSS."""

from __future__ import annotations

import ctypes
import os
import re
from ctypes import c_char_p, c_ulong, c_void_p


def trust(home: str, certificates: str) -> None:
    folder = f"{home}/.pki/nssdb"
    os.makedirs(folder)
    nss, smime = ctypes.CDLL("libnss3.so"), ctypes.CDLL("libsmime3.so")
    smime.CERT_DecodeCertFromPackage.restype = c_void_p
    nss.PK11_GetInternalKeySlot.restype = nss.CERT_GetDefaultCertDB.restype = c_void_p
    nss.NSS_InitReadWrite(f"sql:{folder}".encode())
    slot, flags = c_void_p(nss.PK11_GetInternalKeySlot()), (ctypes.c_uint * 3)()
    nss.PK11_InitPin(slot, None, c_char_p(b""))
    nss.CERT_DecodeTrustString(flags, b"C,,")
    for number, pem in enumerate(
        re.findall(rb"-----BEGIN[^-]+-----[^-]+-----END[^-]+-----", certificates.encode())
    ):
        if certificate := c_void_p(smime.CERT_DecodeCertFromPackage(pem, len(pem))):
            nss.PK11_ImportCert(slot, certificate, c_ulong(0), b"sandbox %d" % number, 0)
            nss.CERT_ChangeCertTrust(c_void_p(nss.CERT_GetDefaultCertDB()), certificate, flags)
            nss.CERT_DestroyCertificate(certificate)
    nss.PK11_FreeSlot(slot)
    nss.NSS_Shutdown()
