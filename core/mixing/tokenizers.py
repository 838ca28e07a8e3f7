"""Mixing datasets that were made by a tokenizer and by those that were grown from it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenmill.dataset.manifest import TOKENIZER_FOLDER, Encoding, Sidecar
from tokenmill.errors import InputError
from tokenmill.mixing.plan import MixSource, Pick
from tokenmill.tokenizer.ancestry import read_ancestors


def common_encoding(sources: Sequence[MixSource]) -> Encoding:
    """Return the encoding of the source whose tokenizer can read all the others."""
    newest = max(sources, key=lambda source: len(read_ancestors(source.folder / TOKENIZER_FOLDER)))
    encoding = newest.manifest.encoding
    readable = {encoding.tokenizer, *read_ancestors(newest.folder / TOKENIZER_FOLDER)}
    for source in sources:
        other, both = source.manifest, f"{source.label} and {newest.label}"
        if other.tokenizer not in readable:
            raise InputError(
                f"{both} were made by different tokenizers ({other.tokenizer[:19]} and {encoding.tokenizer[:19]}), "
                "and neither was grown from the other. Shard them with one tokenizer."
            )
        if other.kind != encoding.kind:
            raise InputError(f"{both} are {other.kind} and {encoding.kind} datasets. Mix datasets of one kind.")
        if other.framing != encoding.framing:
            raise InputError(
                f"{both} frame their documents differently: in the BOS and EOS tokens, or in the chat template, "
                "truncation or --train-on each. Shard them with the same flags."
            )
    return encoding


def batches_by_tokenizer(folder: Path, picks: Sequence[Pick], shard_tokens: int) -> Iterator[tuple[str, list[Pick]]]:
    """Group picks into about a shard each. A shard has one tokenizer, whose digest comes with each group."""
    by_tokenizer: dict[str, list[Pick]] = {}
    for pick in picks:
        sidecar = Sidecar.parse((folder / pick.entry.sidecar).read_bytes(), pick.entry.sidecar)
        by_tokenizer.setdefault(sidecar.tokenizer, []).append(pick)
    for tokenizer, group in by_tokenizer.items():
        batch: list[Pick] = []
        tokens = 0
        for pick in group:
            if batch and tokens + pick.tokens > shard_tokens:
                yield tokenizer, batch
                batch, tokens = [], 0
            batch.append(pick)
            tokens += pick.tokens
        yield tokenizer, batch
