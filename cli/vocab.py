"""`tokenmill vocab`: a tokenizer's tokens, how much a dataset uses them, and the doubtful ones."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, get_args

from cyclopts import Parameter, validators

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.codec import Ref, find_tokenizer
from tokenmill.cli.output import Home, Json, print_json, say
from tokenmill.cli.peek import open_dataset
from tokenmill.commas import split_all
from tokenmill.compare.tokens import ListedToken, Mark, Thresholds, check_same_ids, list_tokens
from tokenmill.compare.usage import Usage, count_usage
from tokenmill.errors import InputError, suggest
from tokenmill.json_records import JsonRecord, to_json
from tokenmill.tokenizer.engine import Engine, open_engine

_Items = Annotated[list[str] | None, Parameter(negative=(), json_list=False)]
_NATURAL = Parameter(validator=validators.Number(gte=0))
_ROWS = 100
_MARKS: tuple[Mark, ...] = get_args(Mark)
_ORDERS: dict[str, Callable[[ListedToken], Any]] = {
    "id": lambda token: token.id,
    "length": lambda token: -len(token.hex),
    "count": lambda token: -(token.count or 0),
    "rarity": lambda token: token.count,
    "burst": lambda token: -(token.count or 0) / (token.documents or 1),
}


class _Counted(JsonRecord):
    """What the counts are of."""

    dataset: str
    splits: list[str]
    documents: int
    tokens: int
    min_count: int
    min_documents: int


def vocab(
    ref: Ref,
    /,
    *,
    search: str | None = None,
    id: _Items = None,
    on: str | None = None,
    split: _Items = None,
    mark: _Items = None,
    min_count: Annotated[int, _NATURAL] = 100,
    min_documents: Annotated[int, _NATURAL] = 10,
    sort: Literal["id", "length", "count", "rarity", "burst"] = "id",
    limit: Annotated[int | None, _NATURAL] = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """List and search a tokenizer's tokens.

    Args:
        search: Only tokens that hold this text, in any letter case.
        id: Only these ids, as in 4,5,6.
        on: Count each token in this dataset: a reference, or its folder.
        split: The splits to count in. By default train, which is what a model sees.
        mark: Only tokens with one of these marks: rare, few_documents, partial.
        min_count: A token that occurs less often is marked rare.
        min_documents: A token that occurs, but in fewer distinct documents, is marked few_documents.
        sort: length puts the longest first, count the most used, rarity the least, and burst the most used for each
            document that has it.
        limit: The most to list, or 0 for all. By default 100, or all with --json.
    """
    marks = _parse_marks(mark)
    if on is None and (split or marks - {"partial"} or sort not in ("id", "length")):
        raise InputError("That --split, --mark or --sort needs counts. Add --on DATASET.")
    engine, thresholds = open_engine(find_tokenizer(ref, home)), Thresholds(min_count, min_documents)
    ids = _parse_ids(id, engine.vocab_size)
    usage, counted = (None, None) if on is None else _count(engine, ref, on, split, thresholds, home)
    tokens, wanted = list_tokens(engine, usage, thresholds), (search or "").casefold()
    totals = {each: sum(each in token.marks for token in tokens) for each in (_MARKS if counted else ["partial"])}
    found = [
        token
        for token in tokens
        if (not ids or token.id in ids)
        and (not marks or marks.intersection(token.marks))
        and wanted in _characters(token).casefold()
    ]
    shown = sorted(found, key=_ORDERS[sort])[: (_ROWS if limit is None and not json else limit) or None]
    if json:
        about = {"tokenizer": ref, "vocab_size": engine.vocab_size, "on": counted, "marked": totals}
        print_json(to_json(about | {"matched": len(found), "tokens": shown}))
        return
    _print_tokens(shown)
    more = f" The first {len(shown):,} are listed; --limit 0 lists all." if len(shown) < len(found) else ""
    say(f"{len(found):,} of {engine.vocab_size:,} tokens match.{more}", style="bold", stderr=True)
    say(f"partial: {totals['partial']:,} of all tokens hold only part of a character.", stderr=True)
    if counted:
        say(
            f"rare: {totals['rare']:,} occur under {min_count:,} times, and {sum(not t.count for t in tokens):,} of "
            f"those never.\nfew_documents: {totals['few_documents']:,} occur, but in under {min_documents:,} distinct "
            f"documents.\nCounted in {', '.join(counted.splits)} of {on}: {counted.tokens:,} tokens in "
            f"{counted.documents:,} documents.",
            stderr=True,
        )


def _parse_marks(typed: list[str] | None) -> set[str]:
    marks = {name.replace("-", "_") for name in split_all(typed)}
    for name in sorted(marks.difference(_MARKS)):
        raise InputError(f'--mark: there is no mark "{name}".{suggest(name, _MARKS)} Choose from {", ".join(_MARKS)}.')
    return marks


def _parse_ids(typed: list[str] | None, vocab_size: int) -> set[int]:
    items = split_all(typed)
    for item in items:
        if not (item.isdecimal() and len(item) < 19 and int(item) < vocab_size):
            raise InputError(f"--id: there is no id {item[:40]}. This tokenizer's ids run from 0 to {vocab_size - 1}.")
    return set(map(int, items))


def _count(
    engine: Engine, ref: str, on: str, split: list[str] | None, thresholds: Thresholds, home: str | None
) -> tuple[Usage, _Counted]:
    dataset, _ = open_dataset(on, home)
    check_same_ids(engine, open_engine(dataset.tokenizer), ref, on)
    splits = sorted(set(map(dataset.choose_split, split_all(split)))) or [dataset.choose_split(None)]
    with progress_bars():
        usage = count_usage(dataset, splits, engine.vocab_size)
    documents = sum(entry.documents for name, entry in dataset.manifest.shards() if name in splits)
    return usage, _Counted(
        dataset=on, splits=splits, documents=documents, tokens=int(usage.counts.sum()), **vars(thresholds)
    )


def _print_tokens(tokens: Sequence[ListedToken]) -> None:
    """One line each, with the token last, so that no script can move a column. A rich table is too slow for all ids."""
    columns: dict[str, list[str]] = {
        "id": [str(token.id) for token in tokens],
        "count": [f"{token.count:,}" for token in tokens if token.count is not None],
        "documents": [f"{token.documents:,}" for token in tokens if token.documents is not None],
        "kind": [token.kind for token in tokens],
        "marks": [",".join(token.marks) for token in tokens],
    }
    padded = []
    for header, cells in columns.items():
        if any(cells):
            width, align = max(map(len, [header, *cells])), "<" if header in ("kind", "marks") else ">"
            padded.append([f"{cell:{align}{width}}" for cell in (header, *cells)])
    for row in zip(*padded, ["token", *map(_quoted, tokens)], strict=True) if tokens else ():
        print("  ".join(row))


def _characters(token: ListedToken) -> str:
    return bytes.fromhex(token.hex).decode(errors="surrogateescape")


def _quoted(token: ListedToken) -> str:
    r"""Spell out all that a terminal would hide or obey. \xNN is a byte, and \uNNNN a character."""

    def spell(character: str) -> str:
        if character.isprintable():
            return f"\\{character}" if character in '"\\' else character
        if "\udc80" <= character <= "\udcff":
            return f"\\x{ord(character) - 0xDC00:02x}"
        return f"\\u{ord(character):04x}" if "\x80" <= character <= "\xff" else ascii(character)[1:-1]

    return f'"{"".join(map(spell, _characters(token)))}"'
