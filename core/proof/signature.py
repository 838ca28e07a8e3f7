"""Signatures in the format of OpenSSF's model-signing.

An in-toto statement lists each file's SHA-256. It lies in a DSSE envelope, signed with ECDSA, in a Sigstore bundle
that names the key by its hash and has no certificate and no log entry.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey, EllipticCurvePublicKey

from tokenmill.errors import CheckError, InputError
from tokenmill.io.files import atomic_file, read_small_text
from tokenmill.proof.keys import algorithm_of

MAX_SIGNATURE_BYTES = 256_000_000  # about a million files

ITSELF = "."
"""The name of the one file, where a file is signed and not a folder."""

_BUNDLE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PAYLOAD = "application/vnd.in-toto+json"
_STATEMENT = "https://in-toto.io/Statement/v1"
_PREDICATE = "https://model_signing/signature/v1.0"


@dataclass(frozen=True)
class Statement:
    """What is signed: each file's SHA-256 by its name, and the paths of which it says nothing."""

    subject: str
    files: Mapping[str, str]
    ignored: tuple[str, ...] = ()


def key_id(key: EllipticCurvePublicKey) -> str:
    """Return the SHA-256 of the public key's PEM file, as OpenSSL writes it."""
    pem = key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(pem).hexdigest()


def write_signature(path: Path, statement: Statement, key: EllipticCurvePrivateKey) -> None:
    """Only an earlier signature is replaced, so that a slip cannot cost the key or a checkpoint."""
    if path.exists() and not _may_replace(path):
        raise InputError(f"{path} exists, and is not a signature. Give --out another file, such as model.sig.")
    files = {name: statement.files[name] for name in sorted(statement.files, key=PurePosixPath)}
    method = {"method": "files", "hash_type": "sha256", "allow_symlinks": False, "ignore_paths": statement.ignored}
    resources = [{"name": name, "algorithm": "sha256", "digest": sha256} for name, sha256 in files.items()]
    content = {
        "_type": _STATEMENT,
        "subject": [{"name": statement.subject, "digest": {"sha256": _root_hash(files)}}],
        "predicateType": _PREDICATE,
        "predicate": {"serialization": method, "resources": resources},
    }
    payload = json.dumps(content).encode()
    signed = key.sign(_framed(payload), algorithm_of(key.public_key()))
    bundle = {
        "mediaType": _BUNDLE,
        "verificationMaterial": {"publicKey": {"hint": key_id(key.public_key())}, "tlogEntries": []},
        "dsseEnvelope": {
            "payload": base64.b64encode(payload).decode(),
            "payloadType": _PAYLOAD,
            "signatures": [{"sig": base64.b64encode(signed).decode(), "keyid": ""}],
        },
    }
    with atomic_file(path) as temporary:
        temporary.write_text(json.dumps(bundle) + "\n")


def read_signature(path: Path, key: EllipticCurvePublicKey, key_name: str) -> Statement:
    """Return what this key signed. The statement is parsed only once it is known to be the key's."""
    payload, signatures, hint = _open_envelope(path)
    for signed in signatures:
        with suppress(InvalidSignature):
            key.verify(signed, _framed(payload), algorithm_of(key))
            return _parse_statement(payload, path)
    if hint == key_id(key):
        raise CheckError(f"{path} was altered after the key {key_name} signed it. Get it again from the signer.")
    raise CheckError(f"{path} was not signed by the key {key_name}. Check that this is the signer's public key.")


def _framed(payload: bytes) -> bytes:
    """DSSE signs the payload together with its type."""
    return b"DSSEv1 %d %b %d %b" % (len(_PAYLOAD), _PAYLOAD.encode(), len(payload), payload)


def _root_hash(files: Mapping[str, str]) -> str:
    return hashlib.sha256(bytes.fromhex("".join(files.values()))).hexdigest()


def _may_replace(path: Path) -> bool:
    with suppress(CheckError, InputError):
        return path.is_file() and (not path.stat().st_size or bool(_open_envelope(path)))
    return False


def _open_envelope(path: Path) -> tuple[bytes, list[bytes], Any]:
    """Return the payload, its signatures, and the id of the key that is said to have made them."""
    text = read_small_text(path, "signature", MAX_SIGNATURE_BYTES)
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        bundle = json.loads(text)
        envelope, hint = bundle["dsseEnvelope"], bundle["verificationMaterial"].get("publicKey", {}).get("hint")
        if (bundle["mediaType"], envelope["payloadType"]) == (_BUNDLE, _PAYLOAD):
            signatures = [base64.b64decode(each["sig"], validate=True) for each in envelope["signatures"]]
            return base64.b64decode(envelope["payload"], validate=True), signatures, hint
    raise CheckError(f"{path} is damaged, or is not a signature. Give a file from `tokenmill sign` or model_signing.")


def _parse_statement(payload: bytes, path: Path) -> Statement:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        content = json.loads(payload)
        [subject], method = content["subject"], content["predicate"]["serialization"]
        files = {str(each["name"]): each["digest"] for each in content["predicate"]["resources"]}
        form = (content["_type"], content["predicateType"], method["method"], method["hash_type"])
        if form == (_STATEMENT, _PREDICATE, "files", "sha256") and _root_hash(files) == subject["digest"]["sha256"]:
            ignored = sorted(str(PurePosixPath(name)) for name in method.get("ignore_paths", ()))
            return Statement(str(subject["name"]), files, tuple(ignored))
    raise InputError(f"{path} is the key's, but does not list whole files by SHA-256. Check it with model_signing.")
