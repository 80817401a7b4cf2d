"""A certificate that signs itself. Nobody has to vouch for it, as tokens carry its fingerprint."""

import datetime
import hashlib
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dibs_shared import memfile


def new_certificate() -> bytes:
    """With its key, as PEM. Its dates are wide, since clocks are not trusted and renewing would void every token."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=dibs")
    dates = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 12, 31)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *dates)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("dibs")]), critical=False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return certificate.sign(key, hashes.SHA256()).public_bytes(pem) + secret


def fingerprint(pem: bytes) -> bytes:
    return hashlib.sha256(x509.load_pem_x509_certificate(pem).public_bytes(serialization.Encoding.DER)).digest()


def server_context(pem: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    with open(memfile.create(b"certificate"), "wb", buffering=0) as file:  # The ssl module reads only files.
        file.write(pem)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
