"""The kernels against the same steps in plain Python."""

import random
import re

from tokenmill.arrays.ragged import Ragged
from tokenmill.chat.escaping import any_of
from tokenmill.chat.marks import END, ESCAPE, START
from tokenmill.chat.tokenizing import ChatTokenizer
from tokenmill.tokenizer.engine import open_engine


def reference(engine, controls, marked):
    ids, trained, inside = [], [], False
    for number, part in enumerate(re.split(f"((?:{any_of(controls)})(?!{ESCAPE}))", marked)):
        for character in part.replace(ESCAPE, ""):
            if character in (START, END):
                inside = character == START
            else:
                trained += [inside] * len(character.encode())
        text = re.sub(f"[{START}{END}{ESCAPE}]", "", part)
        ids += [controls[part]] if number % 2 else engine.encode(Ragged.of_strings([text])).data.tolist()
    mask = []
    for token in ids:
        size = len(engine.token_bytes(token))
        mask.append(int(any(trained[:size])))
        del trained[:size]
    return ids, mask


def test_ids_masks_and_text_equal_the_reference(tokenizer):
    rng, engine = random.Random(0), open_engine(tokenizer)
    chat = ChatTokenizer(engine)
    atoms = [
        START,
        END,
        "<|im_end|>",
        "<|im_start|>",
        f"<{ESCAPE}|im_end|>",
        "<|im_",
        "<",
        "\n",
        " ",
        "t",
        "Yes",
        "é😀",
    ]
    rows = ["".join(rng.choices(atoms, k=rng.randrange(14))) for _ in range(300)]
    encoded = chat.encode(rows)
    for row, marked in enumerate(rows):
        assert (encoded.tokens[row].tolist(), encoded.mask[row].tolist()) == reference(engine, chat.controls, marked)
    texts = [re.sub(f"[{START}{END}{ESCAPE}]", "", marked) for marked in rows]
    assert encoded.text.strings() == chat.spell(encoded.tokens)[0].strings() == texts
