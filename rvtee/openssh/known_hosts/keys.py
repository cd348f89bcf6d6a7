"""Public keys and host certificates in SSH wire form. Two keys are the same when their plain blobs are."""

import binascii
import functools
import hashlib
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from rvtee.openssh.known_hosts.names import matches_exactly
from rvtee.openssh.wire import Reader, strings

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"

_FIELD_COUNTS = {
    "ssh-ed25519": 1,
    "ssh-rsa": 2,
    "ecdsa-sha2-nistp256": 2,
    "ecdsa-sha2-nistp384": 2,
    "ecdsa-sha2-nistp521": 2,
    "sk-ssh-ed25519@openssh.com": 2,
    "sk-ecdsa-sha2-nistp256@openssh.com": 3,
}
_DSA = "ssh-dss"
_HOST_CERTIFICATE = 2
_FEWEST_RSA_BITS = 1024  # OpenSSH loads no shorter key.
# OpenSSH's default CASignatureAlgorithms, less those of security keys. It has no SHA-1.
_AUTHORITY_SIGNATURES = {
    b"ssh-ed25519",
    b"ecdsa-sha2-nistp256",
    b"ecdsa-sha2-nistp384",
    b"ecdsa-sha2-nistp521",
    b"rsa-sha2-256",
    b"rsa-sha2-512",
}


def accept_dsa() -> None:
    """For a process whose SSH library can still use DSA."""
    _FIELD_COUNTS[_DSA] = 4


def is_retired(key: bytes) -> bool:
    """OpenSSH 10 passes over DSA keys, so they no longer contradict the ones that took their place."""
    return _DSA not in _FIELD_COUNTS and type_of(key) == _DSA


def _read_key(reader: Reader, kind: str) -> bytes:
    """Reads the fields of a key of this type, and returns the plain blob."""
    if kind not in _FIELD_COUNTS:
        raise ValueError("the key type is unknown")
    fields = [reader.string() for _ in range(_FIELD_COUNTS[kind])]
    if kind in ("ssh-rsa", _DSA):
        # A revocation must not be dodged by spelling a number with more zeros.
        fields = [field.lstrip(b"\0") for field in fields]
        fields = [b"\0" + field if field >= b"\x80" else field for field in fields]
    return strings(kind.encode(), *fields)


def key_type(algorithm: str) -> str:
    """The type of plain key behind a host key algorithm or certificate type."""
    name = algorithm.removesuffix(CERTIFICATE_SUFFIX)
    if name.startswith("rsa-sha2-"):
        return "ssh-rsa"
    return f"{name}@openssh.com" if name.startswith("sk-") and name != algorithm else name


def type_of(blob: bytes) -> str:
    return Reader(blob).string().decode("latin-1")


def plain_key(blob: bytes) -> bytes:
    """The key itself, or the one that a certificate certifies. Raises ValueError if it is neither.

    A key of a type that is unknown here is taken as it stands.
    """
    reader = Reader(blob)
    kind = reader.string().decode("latin-1")
    if kind.endswith(CERTIFICATE_SUFFIX):
        return Certificate.parse(blob).key
    if kind not in _FIELD_COUNTS and reader.string():
        return blob
    key = _read_key(reader, kind)
    if reader.remaining:
        raise ValueError("bytes follow the key")
    return key


def certificate_in(blob: bytes) -> "Certificate | None":
    return Certificate.parse(blob) if type_of(blob).endswith(CERTIFICATE_SUFFIX) else None


def can_be_used(key: bytes) -> bool:
    """Whether a server can prove to us that it holds a key of this type."""
    return type_of(key) in _FIELD_COUNTS and not type_of(key).startswith("sk-")


@functools.lru_cache(maxsize=16)  # Each connection asks several times, and keeps the answers.
def fingerprint(key: bytes) -> str:
    return "SHA256:" + binascii.b2a_base64(hashlib.sha256(key).digest()).decode().rstrip("=\n")


def as_text(blob: bytes) -> bytes:
    return type_of(blob).encode() + b" " + binascii.b2a_base64(blob, newline=False)


@functools.lru_cache(maxsize=16)  # A connection asks several times.
def is_sound(key: bytes) -> bool:
    """Whether a well-formed blob's numbers make a key. Too slow to ask of every line of a file."""
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    if type_of(key) not in _FIELD_COUNTS or type_of(key) == _DSA:  # `cryptography` warns of DSA.
        return True
    try:
        load_ssh_public_key(as_text(key))
    except UnsupportedAlgorithm:
        return True
    except (ValueError, NotImplementedError):
        return False
    return True


class Certificate(NamedTuple):
    """The fields of an OpenSSH certificate. Only `vouches_for` checks any of them."""

    blob: bytes
    key: bytes
    serial: int
    role: int
    identity: bytes
    principals: list[bytes]
    valid_after: int
    valid_before: int
    critical_options: bytes
    authority: bytes
    signature_algorithm: bytes
    signature: bytes
    signed_size: int

    @classmethod
    def parse(cls, blob: bytes) -> "Certificate":
        reader = Reader(blob)
        kind = key_type(reader.string().decode("latin-1"))
        _nonce = reader.string()
        key = _read_key(reader, kind)
        serial, role, identity = reader.uint64(), reader.uint32(), reader.string()
        packed, principals = Reader(reader.string()), []
        while packed.remaining:
            principals.append(packed.string())
        after, before = reader.uint64(), reader.uint64()
        critical, _extensions, _reserved = reader.string(), reader.string(), reader.string()
        signer = reader.string()
        if type_of(signer).endswith(CERTIFICATE_SUFFIX):
            raise ValueError("a certificate cannot sign another")
        authority = plain_key(signer)
        signed_size = len(blob) - reader.remaining
        signature = Reader(reader.string())
        proof = (signature.string(), signature.rest(), signed_size)
        return cls(blob, key, serial, role, identity, principals, after, before, critical, authority, *proof)

    def vouches_for(self, host: str, now: float) -> bool:
        """Whether `authority` really signed this for the host, and it is in force."""
        return (
            self.role == _HOST_CERTIFICATE
            and self.valid_after <= now < self.valid_before
            and any(matches_exactly(each.decode(errors="replace"), host.lower()) for each in self.principals)
            and not self.critical_options
            and self.signature_algorithm in _AUTHORITY_SIGNATURES
            and self._is_signed()
        )

    def _is_signed(self) -> bool:
        """`cryptography` reads certificates itself only from version 40 on."""
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
        from cryptography.hazmat.primitives.serialization import load_ssh_public_key

        algorithm, signed = self.signature_algorithm.decode(), self.blob[: self.signed_size]
        if key_type(algorithm) != type_of(self.authority):
            return False
        digest = {"256": hashes.SHA256, "384": hashes.SHA384}.get(algorithm[-3:], hashes.SHA512)()
        try:
            signature = Reader(self.signature).string()
            # Nothing may follow the signature.
            if self.blob != signed + strings(strings(self.signature_algorithm, signature)):
                return False
            authority = load_ssh_public_key(as_text(self.authority))
            if isinstance(authority, rsa.RSAPublicKey) and authority.key_size >= _FEWEST_RSA_BITS:
                authority.verify(signature, signed, padding.PKCS1v15(), digest)
            elif isinstance(authority, ec.EllipticCurvePublicKey):
                numbers = Reader(signature)
                encoded = utils.encode_dss_signature(numbers.mpint(), numbers.mpint())
                numbers.end()
                authority.verify(encoded, signed, ec.ECDSA(digest))
            elif isinstance(authority, ed25519.Ed25519PublicKey):
                authority.verify(signature, signed)
            else:
                return False
        except (InvalidSignature, UnsupportedAlgorithm, ValueError, NotImplementedError):
            return False
        return True
