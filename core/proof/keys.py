"""Reading elliptic-curve keys from PEM files. No message here quotes a key or a password."""

from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tokenmill.errors import InputError
from tokenmill.io.files import expand_home, read_small_text

MAX_KEY_BYTES = 100_000

_HASHES = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
_MAKE = "Make one with: openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem"
_DERIVE = "Get it from the private key with: openssl pkey -in key.pem -pubout -out key.pub"


def algorithm_of(key: ec.EllipticCurvePublicKey) -> ec.ECDSA:
    return ec.ECDSA(_HASHES[key.curve.name])


def read_private_key(given: str, password: Callable[[], str]) -> ec.EllipticCurvePrivateKey:
    """`password` is called only for a key that has one."""
    path, data = _read(given, "private key")
    secret = password().encode(errors="surrogateescape") if b"ENCRYPTED" in data else None
    try:
        key = serialization.load_pem_private_key(data, secret)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if secret is not None:
            raise InputError(f"{path}: the password does not open this key. Check it, and try again.") from None
        raise InputError(f"{path}: not a private key in PEM form. {_MAKE}") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name not in _HASHES:
        raise InputError(f"{path}: not a key on the curve P-256, P-384 or P-521. {_MAKE}")
    return key


def read_public_key(given: str) -> ec.EllipticCurvePublicKey:
    path, data = _read(given, "public key")
    try:
        key = serialization.load_pem_public_key(data)
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(f"{path}: not a public key in PEM form. {_DERIVE}") from None
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in _HASHES:
        raise InputError(f"{path}: not a key on the curve P-256, P-384 or P-521. Give the signer's public key.")
    return key


def _read(given: str, what: str) -> tuple[Path, bytes]:
    path = expand_home(given)
    try:
        return path, read_small_text(path, what, MAX_KEY_BYTES).encode()
    except InputError as error:
        if not isinstance(cause := error.__cause__, OSError):
            raise
        # What was given is not repeated, since it may be the key itself.
        raise InputError(f"The {what} cannot be read ({cause.strerror}). Give the path of its file.") from None
