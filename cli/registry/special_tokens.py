"""A tokenizer's special tokens, read from its stored files, so that a version of any age has them."""

from dataclasses import dataclass

from tokenmill.cli.output import warn
from tokenmill.errors import CheckError, InputError
from tokenmill.io.files import read_json
from tokenmill.storage.records import Version
from tokenmill.storage.store.base import Store
from tokenmill.tokenizer.formats.names import CONFIG_FILE, HF_FILE

_FILES = (HF_FILE, CONFIG_FILE)


@dataclass(frozen=True)
class SpecialToken:
    id: int
    token: str
    roles: list[str]  # such as "eos"


def special_tokens(store: Store, version: Version) -> list[SpecialToken] | None:
    """Return None unless the version is a stored tokenizer for text. A damaged one can still be shown."""
    files = {file.name: file for file in version.artifact.files}
    if (version.kind, version.state) != ("tokenizer", "stored") or not files.keys() >= set(_FILES):
        return None
    try:
        description, config = (read_json(store.file(files[name])) for name in _FILES)
        roles = {key.removesuffix("_token"): name for key, name in sorted(config.items()) if key.endswith("_token")}
        return [
            SpecialToken(each["id"], each["content"], [role for role in roles if roles[role] == each["content"]])
            for each in description["added_tokens"]
            if each["special"]
        ]
    except (CheckError, InputError, OSError, LookupError, TypeError, AttributeError) as error:
        warn(f"The special tokens of {version.ref} cannot be read ({error}). Run `tokenmill audit`.")
        return None
