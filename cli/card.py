"""`card`."""

import sys
from typing import Literal

from tokenmill.cli.output import Home, Json, print_json
from tokenmill.cli.registry.common import open_registry
from tokenmill.flows.cards.card import make_card
from tokenmill.flows.cards.croissant import as_croissant
from tokenmill.flows.cards.markdown import as_markdown
from tokenmill.json_records import to_json


def card(
    ref: str, /, *, format: Literal["markdown", "croissant"] = "markdown", home: Home = None, json: Json = False
) -> None:
    """Print what went into a version: its sources and licences, its cleaning, takedowns and digests.

    Args:
        ref: A tokenizer, dataset, export or model.
        format: Markdown for the Hugging Face hub, or Croissant's JSON-LD.
    """
    with open_registry(home) as registry:
        made = make_card(registry, ref)
    if format == "croissant":
        sys.stdout.write(as_croissant(made))
    elif json:
        print_json(to_json(made) | {"markdown": as_markdown(made)})
    else:
        sys.stdout.buffer.write(as_markdown(made).encode())  # a file for the hub, whatever the terminal's encoding
