"""`sign`, `verify --signature`, and the signature of an audit's head.

None is a flow, so neither Prefect nor the registry learns anything of a key, not even its path.
"""

import getpass
import inspect
import os
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.output import Home, Json, complain, print_json, say, warn
from tokenmill.errors import CheckError, InputError
from tokenmill.io.files import expand_home, read_small_text
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import is_url
from tokenmill.proof.checkpoint import NOT_THE_MODEL, local_place
from tokenmill.proof.keys import read_private_key, read_public_key
from tokenmill.proof.signature import ITSELF, Statement, key_id, read_signature, write_signature
from tokenmill.proof.signed import compare_files, head_statement, signed_head
from tokenmill.storage.records import MODEL, Artifact, Version
from tokenmill.storage.refs import UnknownRefError

if TYPE_CHECKING:
    from tokenmill.storage.registry import Registry

PASSWORD_VARIABLE = "TOKENMILL_KEY_PASSWORD"

_NAMES_SHOWN = 100
_MAX_CARD_BYTES = 256_000_000


def sign(
    ref: str,
    /,
    *,
    key: Annotated[str, Parameter(allow_leading_hyphen=True)],  # or a pasted key would be quoted as an unknown flag
    out: Path,
    card: str | None = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Sign the recorded hashes of a version's files, in the format of OpenSSF's model-signing.

    Args:
        ref: A tokenizer, dataset, export or model.
        key: The PEM file of an elliptic-curve private key. Its password is TOKENMILL_KEY_PASSWORD, or is asked for.
        out: The file for the signature, such as model.sig.
        card: A card's file, to sign with them. A copy must then have it at its top, under the same name.
    """
    from tokenmill.cli.registry.common import counted, open_registry  # here, since `verify` needs no registry

    with open_registry(home) as registry:
        version = registry.get(ref)
        if Artifact.of(version.artifact.files).digest != version.digest:
            raise CheckError(f"{version.ref}: its recorded list of files was edited. Run `tokenmill audit`.")
        is_file = version.kind == MODEL and version.details.get("single_file")
        files = {ITSELF if is_file else file.name: file.sha256 for file in version.artifact.files}
        if card is not None:
            files |= _hash_card(registry, version, local_place(card), files)
        ignored = tuple(name for name in NOT_THE_MODEL if all(each.partition("/")[0] != name for each in files))
        signer = _save(registry, Statement(version.ref, files, ignored), key, out)
    if json:
        print_json({"ref": version.ref, "digest": version.digest, "files": len(files), "out": out, "key_id": signer})
    else:
        signed = counted(len(files), "file") + (", the card included" if card else "")
        say(f"Signed {version.ref} ({signed}) in {out}, with the key {signer[:16]}.")
        say(f"To check a copy: tokenmill verify PATH --signature {out} --public-key FILE", style="dim")


def _hash_card(registry: "Registry", version: Version, card: Path, files: Collection[str]) -> dict[str, str]:
    """A card quotes its version's digest, so it cannot be one of that version's files."""
    from tokenmill.flows.cards.card import make_card
    from tokenmill.flows.cards.croissant import as_croissant
    from tokenmill.flows.cards.markdown import as_markdown

    ref = version.ref
    if not card.is_file():
        raise InputError(f"--card: {card} is not a file. Write one with `tokenmill card {ref} > README.md`.")
    if ITSELF in files:
        raise InputError(f"{ref} is one file, so a card has no place in it. Record a folder that holds the file.")
    if any(name.partition("/")[0] == card.name for name in files):
        raise InputError(f"{ref} has a {card.name} of its own. Give the card another name, such as CARD.md.")
    text, today = read_small_text(card, "card", _MAX_CARD_BYTES), make_card(registry, ref)
    if version.digest not in text:
        raise InputError(f"{card} does not quote the digest of {ref}. Write its card with `tokenmill card {ref}`.")
    if not any(form(today).strip() in text for form in (as_markdown, as_croissant)):
        warn(f"{card} is not what `tokenmill card {ref}` prints now. If you did not edit it, write and sign it again.")
    return {card.name: sha256_file(card)}


def sign_head(registry: "Registry", head: str, key_file: str, out: Path) -> str:
    return _save(registry, head_statement(head), key_file, out)


def read_signed_head(signature: Path | None, public_key: str | None) -> str:
    return signed_head(_open(signature, public_key))


def _save(registry: "Registry", statement: Statement, key_file: str, out: Path) -> str:
    """Return the key's id."""
    store = registry.store.location("")
    if not is_url(store) and out.resolve().is_relative_to(Path(store).resolve()):
        raise InputError(f"{out} is inside the store, whose folders must not change. Give --out another place.")
    key = read_private_key(key_file, _password)
    write_signature(out, statement, key)
    return key_id(key.public_key())


def _password() -> str:
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password
    if not sys.stdin.isatty():
        raise InputError(f"The private key has a password. Put it in {PASSWORD_VARIABLE}, or run this in a terminal.")
    return getpass.getpass("The key's password: ")


def _open(signature: Path | None, public_key: str | None) -> Statement:
    if signature is None or public_key is None:
        raise InputError("--signature and --public-key go together. Give both.")
    return read_signature(signature, read_public_key(public_key), public_key)


def checking_signatures(verify: Callable[..., int]) -> Callable[..., int]:
    """Add --signature and --public-key to the command of the `verify` flow. With them, the flow does not run."""

    def command(
        *positional: Any,
        signature: Annotated[
            Path | None, Parameter(help="Check any folder or file against this signature instead, with no registry.")
        ] = None,
        public_key: Annotated[
            str | None, Parameter(allow_leading_hyphen=True, help="The PEM file of the signer's public key.")
        ] = None,
        **keywords: Any,
    ) -> int:
        if signature is None and public_key is None:
            return verify(*positional, **keywords)
        home, json = keywords.pop("home", None), keywords.pop("json", False)
        if others := [name for name, value in keywords.items() if value is not None]:
            raise InputError(f"--{others[0]} does not go with --signature. Run the two checks one after the other.")
        statement = _open(signature, public_key)
        assert signature
        given = next(filter(None, positional), str(signature.parent))
        return _check_files(statement, _place_of(given, home), signature, json=json)

    own, flows = inspect.signature(command).parameters, inspect.signature(verify).parameters
    parameters = [*flows.values(), own["signature"], own["public_key"]]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _place_of(given: str, home: str | None) -> Path:
    """Only what is no path is looked up as a reference."""
    if is_url(given) or given.startswith(("/", ".", "~")) or given.endswith("/") or expand_home(given).exists():
        return local_place(given)
    from tokenmill.cli.registry.common import open_registry

    with open_registry(home) as registry:
        try:
            return local_place(registry.get(given).path)
        except UnknownRefError as error:
            raise InputError(f"{given}: no such file or folder. {error}") from None


def _check_files(statement: Statement, place: Path, signature: Path, *, json: bool) -> int:
    with progress_bars():
        found = compare_files(statement, place, signature)
    wrong = {"has changed": found.changed, "was added": found.added, "is missing": found.missing}
    problems = [f"{name!r} {verb}" for verb, names in wrong.items() for name in names]
    if found.not_checked:
        warn(f"The signature does not cover {', '.join(found.not_checked)}.")
    if json:
        outcome = {"passed": not problems, "subject": statement.subject, "path": place, "files": len(statement.files)}
        print_json(outcome | asdict(found))
    elif not problems:
        say(f"The signature is good: {place} is what the key signed as {statement.subject!r}.")
    if problems:
        more = f", and {len(problems) - _NAMES_SHOWN:,} more (--json lists them)" if problems[_NAMES_SHOWN:] else ""
        complain(f"{place} is not what {signature} signs: {', '.join(problems[:_NAMES_SHOWN])}{more}. Copy it again.")
    return CheckError.exit_status if problems else 0
