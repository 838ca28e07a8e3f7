"""What a chat record says about training: which turns count, which answer is the good one, and what is only padding.

Only `--chat` asks. Without it a conversation is text like any other, and its other fields are not looked at.
"""

from typing import Any, NamedTuple

from tokenmill.corpus.conversations import in_any_case, turns_of
from tokenmill.corpus.fields import Fields
from tokenmill.corpus.messages import BadConversation, read_message, shown

LABELLED_FALSE = "labelled_false"  # under `dropped`
REJECTED_UNUSED = "rejected_unused"  # under `repaired`

_UNTRAINED_AT = {
    "loss_weight": 0, "loss_scale": 0, "loss": False, "loss_mask": 0, "step_loss_mask": 0, "train": False,
    "training": False, "trainable": False, "masked": True,
}  # fmt: skip
_PARTLY_TRAINED = ("train_detail", "training_detail")
_MEDIA = ("images", "image", "videos", "video", "audios", "audio")
_BESIDE_TURNS = frozenset({"label", "kto_tag", "chosen", *_MEDIA})
_IN_TURNS = frozenset({*_UNTRAINED_AT, *_PARTLY_TRAINED, *_MEDIA})
_TURN_KEYS = frozenset({"role", "content", "from", "value", "name", "weight", *_UNTRAINED_AT})
_SPELLED = {"true": True, "false": False, "1": True, "0": False}


class Supervised(NamedTuple):
    """`fields` is None for an answer that is labelled false."""

    fields: Fields | None
    is_preference: bool = False


def supervise(
    fields: Fields, prompt_field: str = "prompt", completion_field: str = "completion", *, columnar: bool = False
) -> Supervised:
    """Return the record with just the turns to render, and `weight` 0 on those not to train. Raises BadConversation."""
    fields = in_any_case(fields)
    if columnar or ("tools" in fields and _is_padded(fields["tools"])):
        fields = {name: _unpadded(value) for name, value in fields.items()}
    turns = given = turns_of(fields, prompt_field, completion_field)
    is_preference = False
    if not _BESIDE_TURNS.isdisjoint(fields):
        if _truth(fields.get("kto_tag")) is False or str(fields.get("label")).strip().lower() == "false":
            return Supervised(None)
        _refuse_media(fields)
        turns = _with_chosen(fields, given, prompt_field, completion_field)
        is_preference = turns is not given
    if turns and _has_marks(turns):
        turns = [_weighted(number, each) for number, each in enumerate(turns, 1)]
    if turns is not given:
        fields = {**fields, "messages": turns, prompt_field: [], completion_field: turns}
    return Supervised(fields, is_preference)


def is_first_turn(value: Any) -> bool:
    """Tell the start of a bare list of turns from a record. In a table of turns, each would have ids too."""
    stated = {key for key, item in value.items() if item is not None} if isinstance(value, dict) else set()
    return ("role" in stated or "from" in stated) and stated <= _TURN_KEYS


def _has_marks(turns: list[Any]) -> bool:
    return any(type(turn) is dict and len(turn) > 2 and not _IN_TURNS.isdisjoint(turn) for turn in turns)


def _truth(value: Any) -> Any:
    """CSV spells a truth value as text."""
    value = _SPELLED.get(value.strip().lower(), value) if isinstance(value, str) else value
    return bool(value) if value in (0, 1) else value


def _is_padded(tools: Any) -> bool:
    """No schema has a null for a property, so this record was once a row of a table."""
    for value in tools if isinstance(tools, list) else ():
        value = value.get("function", value) if isinstance(value, dict) else None
        for key in ("parameters", "properties"):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, dict) and None in value.values():
            return True
    return False


def _unpadded(value: Any) -> Any:
    """A column of objects gives every row the keys of all rows, as nulls. A column of maps gives pairs."""
    if isinstance(value, dict):
        return {key: _unpadded(item) for key, item in value.items() if item is not None}
    if not isinstance(value, list):
        return value
    if value and isinstance(value[0], tuple):
        return {str(key): _unpadded(item) for key, item in value}
    return [_unpadded(item) for item in value]


def _refuse_media(fields: Fields) -> None:
    for name in _MEDIA:
        if fields.get(name) and fields[name] != "[]":
            raise BadConversation(
                f'"{name}" cannot be tokenized, and the answer may depend on it; remove the record, or that field'
            )


def _with_chosen(fields: Fields, turns: list[Any] | None, prompt_field: str, completion_field: str) -> list[Any] | None:
    """Return `turns` itself unless this is a preference record whose turns lack the chosen answer."""
    chosen = fields.get("chosen")
    if not chosen or not isinstance(chosen, str | dict | list):
        return turns
    if turns is None and isinstance(chosen, str) and fields.get("instruction") is not None:
        return turns_of({**fields, "output": chosen}, prompt_field, completion_field)
    answer = turns_of({"prompt": [], "completion": [chosen] if isinstance(chosen, dict) else chosen}) or []
    if turns is None:
        names = (prompt_field, "question", "instruction", "input")
        prompt: Any = next((fields[name] for name in names if fields.get(name)), [])
        history = turns_of({"prompt": prompt, "completion": []}) or []
    else:
        history = turns
    if not history:
        return answer if len(answer) > 1 else turns
    last, answered = read_message(history[-1]), [read_message(turn) for turn in answer]
    if last["role"] != "assistant":
        return answer if last in answered[:-1] else history + answer  # `chosen` may repeat the prompt
    if last != answered[-1] and fields.get("rejected") and fields.get(completion_field, fields.get("output")) is None:
        raise BadConversation('its turns end with an answer other than "chosen"; remove one of the two')
    return turns


def _weighted(number: int, turn: Any) -> Any:
    if not isinstance(turn, dict) or len(turn) <= 2:
        return turn
    try:
        _refuse_media(turn)
        marks = [name for name in (*_UNTRAINED_AT, *_PARTLY_TRAINED) if turn.get(name) not in (None, [])]
        if not marks or read_message(turn)["role"] != "assistant":
            return turn
        for name in marks:
            if name in _PARTLY_TRAINED or not isinstance(_truth(turn[name]), bool):
                raise BadConversation(
                    f'"{name}" is {shown(turn[name])}, but a turn is trained whole or not at all; use 0 or 1 as its '
                    '"weight" instead'
                )
    except BadConversation as error:
        raise BadConversation(f"turn {number}: {error}") from None
    return {**turn, "weight": 0} if any(_truth(turn[name]) == _UNTRAINED_AT[name] for name in marks) else turn
