"""Chat masks under tokenizers that change the text. Run as a program, it prints those of the installed library."""

import json
import random
import sys

from tests.tokenizer.families import FAMILIES, KNOWN, write_family
from tokenmill.chat.library import LibraryTokenizer
from tokenmill.chat.marks import END, START
from tokenmill.tokenizer.engine import open_engine

_PARTS = [*KNOWN * 2, *"Z🙂▁\t", "\r\n", "ae\u0301", "\u1100\u1161", "<a>", "<s>", "</s>", "</s>", "<0x41>"]


def write_placed(folder):
    """Write each family twice: as it is, and with control tokens that swallow whitespace."""
    for name in FAMILIES:
        yield write_family(name, folder / name)
        path = write_family(name, folder / f"{name}-stripping")
        file = json.loads(path.read_text())
        file["added_tokens"][1]["lstrip"] = file["added_tokens"][2]["rstrip"] = True
        path.write_text(json.dumps(file))
        yield path


def marked_texts(count=60):
    rng = random.Random(0)

    def piece(least):
        return "".join(rng.choices(_PARTS, k=least + rng.choice([0, 1, 2, 8])))

    return ["".join(f"{piece(0)}{START}{piece(1)}{END}" for _ in range(3)) + piece(0) for _ in range(count)]


def ids_and_masks(path):
    columns = LibraryTokenizer(open_engine(path), {"<s>": 1, "</s>": 2}).encode(marked_texts())
    return [[ids.tolist(), mask.tolist()] for ids, mask in zip(*columns, strict=True)]


if __name__ == "__main__":
    print(json.dumps(list(map(ids_and_masks, sys.argv[1:]))))
