"""The ids of the tokenizers that we train: fixed tokens first, then what was learned, then the user's extras."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Literal

from tokenmill.errors import InputError
from tokenmill.tokenizer.model import SPACE_MARK, Kind, MergeModel, Normalization, PieceModel, Settings
from tokenmill.tokenizer.text import nfkc

CHATML = resources.files("tokenmill.tokenizer").joinpath("chatml.jinja").read_text(encoding="utf-8")

TURN_TOKENS = ("<|im_start|>", "<|im_end|>")
THINK_TOKENS = ("<think>", "</think>")
BYTE_PIECES = tuple(f"<0x{byte:02X}>" for byte in range(256))

FIRST_BYTE_ID = 10
"""In a byte-bpe model, byte b has the id FIRST_BYTE_ID + b."""
FIRST_MERGE_ID = FIRST_BYTE_ID + 256

MAX_NAME_CHARACTERS = 200  # keeps `symbol_score` within the range where float32 sums are exact

_PIECE_ROLES = {"pad_token": "<|pad|>", "unk_token": "<|unk|>", "bos_token": "<s>", "eos_token": "<|eos|>"}
_MERGE_ROLES = {"pad_token": "<|pad|>", "bos_token": "<|bos|>", "eos_token": "<|eos|>", "unk_token": "<|unk|>"}
_UNKNOWN = _PIECE_ROLES["unk_token"]
_SPARE_TOKENS = ("<|spare_0|>", "<|spare_1|>")


@dataclass(frozen=True)
class Extras:
    """The tokens that a user asks for. They take the last ids: symbols, then special tokens, then reserved ones."""

    user_symbols: Sequence[str] = ()
    special_tokens: Sequence[str] = ()
    reserved_tokens: int = 0
    roles: Mapping[str, str] = field(default_factory=dict)
    """Other spellings of `bos_token`, `eos_token` and `pad_token`, which keep their fixed ids."""

    def __post_init__(self) -> None:
        for name in (*self.user_symbols, *self.named):
            if not 0 < len(name) <= MAX_NAME_CHARACTERS or "\0" in name or SPACE_MARK in name:
                raise InputError(
                    f"{name[:40]!r} cannot be a token: give 1 to {MAX_NAME_CHARACTERS} characters, "
                    "with neither NUL nor U+2581."
                )
        for name in self.named:
            if len(name) == 1 or " " in name:  # sentencepiece would give the id for the character in plain text
                raise InputError(f"{name!r} cannot be a special token: give two or more characters, and no space.")
        if _UNKNOWN in self.roles.values():
            raise InputError(f"{_UNKNOWN} stands for unknown text, and can have no other role. Choose another name.")

    @property
    def named(self) -> list[str]:
        """The control tokens that the user has spelled. A trainer must learn none of these as text."""
        return [*self.special_tokens, *self.roles.values()]

    @property
    def whole_symbols(self) -> list[str]:
        """Every string that is always one token. A trainer cuts these out of its text."""
        return list(dict.fromkeys((*THINK_TOKENS, *self.user_symbols)))

    @property
    def symbols(self) -> list[str]:
        return self.whole_symbols[len(THINK_TOKENS) :]

    @property
    def controls(self) -> list[str]:
        return [*self.special_tokens, *(f"<|reserved_{number}|>" for number in range(self.reserved_tokens))]


def new_piece_model(
    model_type: Literal["unigram", "bpe"],
    pieces: Sequence[str],
    scores: Iterable[float],
    *,
    byte_fallback: bool,
    normalization: Normalization,
    extras: Extras,
) -> PieceModel:
    """Lay out learned pieces. With none, the result's `vocab_size` is the number of ids that are spoken for."""
    if normalization.name == nfkc.NAME:
        normalization = nfkc.lossy_normalization(tuple(extras.whole_symbols))
    kinds = (Kind.CONTROL, Kind.UNKNOWN, Kind.CONTROL, Kind.CONTROL)
    first = _first_tokens(_PIECE_ROLES, extras.roles)
    model = PieceModel(model_type, first, (0.0,) * 4, kinds, normalization, _settings({**_PIECE_ROLES, **extras.roles}))
    model = model.with_controls(TURN_TOKENS).with_symbols(THINK_TOKENS)
    if byte_fallback:
        model = model.with_pieces(BYTE_PIECES, [0.0] * 256, Kind.BYTE)
    model = model.with_pieces(pieces, scores).with_symbols(extras.symbols)
    return model.with_controls([name for name in extras.controls if name not in (*first, *TURN_TOKENS)])


def new_merge_model(pairs: Iterable[Sequence[int]], *, split: str | None, extras: Extras) -> MergeModel:
    """Lay out learned merges of (left id, right id); merge i gets the id FIRST_MERGE_ID + i."""
    controls = (*_first_tokens(_MERGE_ROLES, extras.roles), *TURN_TOKENS)
    names = (*controls, *THINK_TOKENS, *_SPARE_TOKENS)
    model = MergeModel(
        tokens=(*(name.encode() for name in names), *(bytes([byte]) for byte in range(256))),
        kinds=(*(Kind.USER if name in THINK_TOKENS else Kind.CONTROL for name in names), *(Kind.NORMAL,) * 256),
        merges=(),
        split=split,
        settings=_settings({**_MERGE_ROLES, **extras.roles}),
    )
    model = model.with_merges(pairs).with_symbols(extras.symbols)
    return model.with_controls([name for name in extras.controls if name not in controls])


def _first_tokens(usual: dict[str, str], given: Mapping[str, str]) -> tuple[str, ...]:
    """Name each role's id. Roles may share a token, or take a chat token; an id left over is spare, so none moves."""
    roles, names = {**usual, **given}, dict[str, str]()
    # A shared token has the id that it usually has, or else that of EOS, or else that of BOS.
    for role in sorted(("eos_token", "bos_token", "pad_token", "unk_token"), key=lambda key: roles[key] != usual[key]):
        taken = roles[role] in (*names.values(), *TURN_TOKENS)
        names[role] = f"<|spare_{role.removesuffix('_token')}|>" if taken else roles[role]
    return tuple(names[role] for role in usual)


def _settings(roles: dict[str, str]) -> Settings:
    return Settings(config=dict(roles), chat_template=CHATML)
