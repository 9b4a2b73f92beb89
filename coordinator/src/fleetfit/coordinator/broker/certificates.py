"""The fleet's certificate authority, and the one certificate that it signs: the broker's."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fleetfit.coordinator.broker.addresses import as_address

# A board without a clock wakes in 1970.
_BEGINNING = datetime(1969, 12, 31, tzinfo=UTC)
# Every join file holds the authority, so it must outlast the devices.
_NO_END = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
LIFETIME = timedelta(days=365)
_RENEW_WITH = timedelta(days=120)


def new_authority() -> bytes:
    """A key and its certificate, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name("fleetfit authority")
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    draft = (
        _draft(key, name, name, _NO_END)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return _pem(key, draft.sign(key, hashes.SHA256()))


def new_server_identity(authority: bytes, hosts: Iterable[str], now: datetime) -> bytes:
    """A key and its certificate, as PEM."""
    signer = serialization.load_pem_private_key(authority, password=None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.load_pem_x509_certificate(authority).subject
    draft = (
        _draft(key, _name("fleetfit gateway"), issuer, now + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )
    return _pem(key, draft.sign(signer, hashes.SHA256()))


def still_serves(identity: bytes, hosts: Iterable[str], now: datetime) -> bool:
    certificate = x509.load_pem_x509_certificate(identity)
    listed = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return now + _RENEW_WITH < certificate.not_valid_after_utc and all(
        _alternative_name(host) in listed for host in hosts
    )


def certificate_text(identity: bytes) -> str:
    """The public half."""
    return x509.load_pem_x509_certificate(identity).public_bytes(serialization.Encoding.PEM).decode()


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    address = as_address(host)
    return x509.IPAddress(address) if address else x509.DNSName(host)


def _draft(
    key: ec.EllipticCurvePrivateKey, subject: x509.Name, issuer: x509.Name, end: datetime
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_BEGINNING)
        .not_valid_after(end)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    # One file holds both, so that a power cut cannot leave a key beside the wrong certificate.
    encoding = serialization.Encoding.PEM
    secret = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret + certificate.public_bytes(encoding)
