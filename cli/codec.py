"""`tokenmill encode` and `tokenmill decode`."""

import json as jsonlib
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tokenmill.api import load_tokenizer
from tokenmill.cli.output import Home, Json, Switch, print_json, say
from tokenmill.cli.streams import read_stdin
from tokenmill.errors import InputError
from tokenmill.storage.registry import Registry

Ref = Annotated[str, Parameter(help="A tokenizer's reference, or the path of its folder or file.")]


def encode(
    ref: Ref,
    /,
    *,
    bos: Annotated[Switch, Parameter(help="Start with the BOS id.")] = False,
    eos: Annotated[Switch, Parameter(help="End with the EOS id.")] = False,
    home: Home = None,
    json: Json = False,
) -> None:
    tokenizer = load_tokenizer(find_tokenizer(ref, home))
    try:
        text = read_stdin().decode()
    except UnicodeDecodeError as error:
        raise InputError(f"stdin, byte {error.start}: not UTF-8. Convert the text first, with iconv.") from error
    print(jsonlib.dumps(tokenizer.encode(text, bos=bos, eos=eos)))


def decode(
    ref: Ref,
    /,
    *,
    skip_special_tokens: Annotated[Switch, Parameter(help="Leave out BOS, EOS and the other special tokens.")] = False,
    home: Home = None,
    json: Json = False,
) -> None:
    text = load_tokenizer(find_tokenizer(ref, home)).decode(_read_ids(), skip_special_tokens=skip_special_tokens)
    if json:
        print_json(text)
    elif sys.stdout.isatty():
        say(text)
    else:
        sys.stdout.buffer.write(text.encode())


def find_tokenizer(ref: str, home: str | None) -> Path:
    """A registered name wins over a file of that name; start a path with ./ to mean the file."""
    if not ref.startswith(("/", ".", "~")):
        try:
            with Registry.open(home) as registry:
                return registry.store.folder(registry.get(ref, "tokenizer").artifact)
        except InputError:
            if not Path(ref).exists():
                raise
    return Path(ref)


def _read_ids() -> list[int]:
    remedy = "Give a JSON list of ids, as `encode` prints: [72, 105]."
    data = read_stdin()
    try:
        ids = jsonlib.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"stdin: not JSON ({error}). {remedy}") from error
    if not isinstance(ids, list) or not all(type(token_id) is int for token_id in ids):
        raise InputError(f"stdin: not a list of whole numbers. {remedy}")
    return ids
