"""A cluster's only secret: a key and its self-signed certificate, which every party holds."""

import hmac
import os
import ssl
from pathlib import Path

from aangel.base.errors import InputError


def new_secret() -> str:
    import datetime

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "aangel")])
    # Valid for ever, so that hosts' clocks do not matter.
    first, last = (datetime.datetime(year, 1, 1) for year in (1970, 9999))
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), first, last
    ).sign(key, hashes.SHA256())
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (certificate.public_bytes(pem) + private).decode()


def write_secret(path: str) -> None:
    try:
        descriptor = os.open(Path(path).expanduser(), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise InputError(f"cannot create {path}: {error.strerror}") from None
    with open(descriptor, "w") as file:  # noqa: PTH123
        file.write(new_secret())


def read_secret(path: str | os.PathLike[str]) -> str:
    file = Path(path).expanduser()
    try:
        if file.stat().st_mode & 0o077:
            raise InputError(f"other users can read the secret {path}; run chmod 600 on it")
        secret = file.read_text()
        tls_context(secret, serving=True)
    except ssl.SSLError, UnicodeError, _NotASecret:
        raise InputError(f"{path} is not a secret made by `aangel secret`") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return secret


class _NotASecret(ValueError):
    pass


def tls_context(secret: str, serving: bool) -> ssl.SSLContext:
    """Each end must show the certificate. The key reaches OpenSSL by pipe, and never a disk."""
    certificate, marker, key = secret.partition("-----BEGIN PRIVATE KEY")
    if not certificate or not marker or len(secret) > 4096 or not secret.isascii():
        raise _NotASecret
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.check_hostname = ssl.TLSVersion.TLSv1_3, False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=certificate)
    pipes = [_pipe_of(certificate), _pipe_of(marker + key)]
    try:
        context.load_cert_chain(f"/dev/fd/{pipes[0]}", f"/dev/fd/{pipes[1]}")
    finally:
        for pipe in pipes:
            os.close(pipe)
    return context


def _pipe_of(text: str) -> int:
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    return reading


def proof(secret: str, challenge: bytes) -> bytes:
    """Shows, on a connection without TLS, that we hold the secret, and is no use a second time."""
    return hmac.digest("".join(secret.split()).encode(), challenge, "sha256")
