"""The installation's own certificate authority, and the certificate that an operator gives for the public address."""

import ipaddress
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from portal.install import InstallError

AUTHORITY_LIFE = timedelta(days=30 * 365)
#: The longest that Apple's systems accept from a private CA.
SERVER_LIFE = timedelta(days=824)

_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Saltern installation")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Saltern service")])


def new_authority() -> str:
    """Its certificate and its key, as one PEM text."""
    key = ec.generate_private_key(ec.SECP256R1())
    others = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "digital_signature")
    unused = dict.fromkeys([*others, "encipher_only", "decipher_only"], False)
    draft = (
        _draft(_AUTHORITY, key, AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.KeyUsage(key_cert_sign=True, crl_sign=True, **unused), critical=True)
    )
    return _pem([draft.sign(key, hashes.SHA256())], key)


def issue(authority: str, *hosts: str) -> str:
    """A server's certificate and its key, as one PEM text, so that the two are replaced in one step."""
    signer: Any = load_pem_private_key(authority.encode(), None)
    key = ec.generate_private_key(ec.SECP256R1())
    draft = (
        _draft(_SERVER, key, SERVER_LIFE)
        .add_extension(x509.SubjectAlternativeName([_name(host) for host in dict.fromkeys(hosts)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    return _pem([draft.sign(signer, hashes.SHA256())], key)


def public_part(pem: str) -> str:
    return _pem(x509.load_pem_x509_certificates(pem.encode()))


def accept(pem: bytes) -> str:
    """An operator's chain and key, checked before they replace a pair that works."""
    try:
        chain, key = x509.load_pem_x509_certificates(pem), load_pem_private_key(pem, None)
    except (ValueError, TypeError):
        raise InstallError("Give the certificate chain and its key, without a passphrase, as PEM.") from None
    if chain[0].public_key() != key.public_key():
        raise InstallError("The key does not belong to the first certificate. Put the server's own certificate first.")
    if chain[0].not_valid_after_utc < datetime.now(UTC):
        raise InstallError(f"The certificate expired on {chain[0].not_valid_after_utc:%Y-%m-%d}. Give a current one.")
    return _pem(chain, key)


def _draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=_AUTHORITY,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(hours=1),
        not_valid_after=now + life,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(chain: list[x509.Certificate], key: Any = None) -> str:
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) if key else b""
    return (b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain) + private).decode()
