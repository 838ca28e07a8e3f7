"""`--where`: which records to keep, by the values of their fields."""

import json
import operator
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from tokenmill.corpus.fields import Fields, as_label, find

_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_NO_VALUE = ("", "NaN")  # the second as a CSV file spells it
_CONDITION = re.compile(r"([^=<>]*[^=<>!\s])\s*(>=|<=|!=|=|<|>)(?![=<>])(.*)", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_DATE = re.compile(r"([+-]?\d{4,})[-/](\d\d)[-/](\d\d)([T ]\d.*?)?( UTC)?", re.ASCII)
_MONTH = re.compile(r"\d{4}-\d\d(?!\d)", re.ASCII)
_NEARLY_DATE = re.compile(r"\d{4}([-./]\d\d?[-./]\d|[-/]\d\d?$)", re.ASCII)
# What these mean depends on the country: 1,234 and 01/02/2024.
_LOCAL_NUMBER = re.compile(r"[+-]?\d[\d. ]*(,\d+)+(\.\d+)?", re.ASCII)
_LOCAL_DATE = re.compile(r"\d\d?([-/.])\d\d?\1\d{4}([T ,].*)?|\d\d?/\d\d?/\d\d", re.ASCII)


def _number(text: str) -> float | None:
    if text in ("inf", "-inf"):
        return float(text)
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _moment(text: str) -> datetime | None:
    """Return the time in UTC, which is also the zone of a time that names none."""
    if len(text) > 100 or not (match := _DATE.fullmatch(text)):
        return None
    if not 1 < (year := int(match[1])) < 9999:  # databases write such years for "never" and "always"
        return datetime.max if year > 1 else datetime.min
    try:
        moment = datetime.fromisoformat(f"{year:04}-{match[2]}-{match[3]}{match[4] or ''}")
    except ValueError:
        return None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _day(text: str) -> date | None:
    return moment.date() if (moment := _moment(text)) else None


def _month(text: str) -> str | None:
    """Any two digits will do, since crawls are named by year and week."""
    match = _MONTH.match(day.isoformat() if (day := _day(text)) else text)
    return match[0] if match else None


class _Scale(NamedTuple):
    """What a condition's value is, and so how a record's value is read. `parse` gives None for any other kind."""

    parse: Callable[[str], Any]
    name: str = ""
    example: str = ""
    local: re.Pattern[str] | None = None


_NUMBERS = _Scale(_number, "a number", "1234.5", _LOCAL_NUMBER)
_TIMES = _Scale(_moment, "a date", "2024-01-31 or 2024-01-31T12:00:00Z", _LOCAL_DATE)
_TRUTHS, _TEXTS = _Scale(str.lower), _Scale(str)


def _scale_of(text: str) -> _Scale:
    if _NUMBER.fullmatch(text) and _number(text) is not None:
        return _NUMBERS
    if _moment(text):
        return _TIMES if len(text) > len("2024-01-31") else _TIMES._replace(parse=_day)
    if _MONTH.fullmatch(text):
        return _TIMES._replace(parse=_month)
    return _TRUTHS if text.lower() in ("true", "false") else _TEXTS


def _spelled(value: Any) -> str:
    """Some Parquet writers do not mark strings as such, and some CSV writers put a space after each comma."""
    return (value.decode(errors="replace") if isinstance(value, bytes) else as_label(value)).strip()


class _Condition:
    def __init__(self, condition: str) -> None:
        match = _CONDITION.fullmatch(condition.strip())
        if not match:
            raise ValueError(f'"{condition}" is not FIELD=VALUE, FIELD>=VALUE, or the same with !=, <=, < or >')
        self.field, self.sign, self._text = match[1], match[2], match[3].strip()
        for scale in (_NUMBERS, _TIMES) if self.sign in _ORDERS else ():
            if scale.local and scale.local.fullmatch(self._text):
                raise ValueError(f'"{condition}" would compare as text. Write {scale.name} as {scale.example}')
        self._scale = _scale_of(self._text)
        if self.sign in _ORDERS and self._scale is _TEXTS and _NEARLY_DATE.match(self._text):
            raise ValueError(f'"{condition}" would compare as text. Write a date as {_TIMES.example}')
        self._wanted = self._scale.parse(self._text)

    def holds(self, value: Any) -> bool:
        """Raises ValueError for a value that cannot be compared."""
        text = _spelled(value)
        if self.sign not in _ORDERS:
            texts = [text, *map(_spelled, value)] if isinstance(value, list) else [text]
            return any(map(self._equals, texts)) == (self.sign == "=")
        if text in _NO_VALUE:
            return False
        if (found := self._scale.parse(text)) is None:
            raise self._incomparable(text)
        return bool(_ORDERS[self.sign](found, self._wanted))

    def _equals(self, text: str) -> bool:
        """A word is plainly not 0.9, but "0,9" may be."""
        found = self._scale.parse(text)
        if found is None and self._scale.local and self._scale.local.fullmatch(text):
            raise self._incomparable(text)
        return bool(found == self._wanted)

    def _incomparable(self, text: str) -> ValueError:
        shown = json.dumps(text[:60], ensure_ascii=False)
        return ValueError(
            f'"{self.field}" is {shown}, which --where cannot compare with {self._text}. '
            f"Write it as {self._scale.name}, such as {self._scale.example}, or change the condition."
        )


class Filter:
    """Every condition must hold, but several "=" on one field are alternatives. Raises ValueError for a bad one."""

    def __init__(self, conditions: Iterable[str]) -> None:
        clauses: dict[tuple[str, str], list[_Condition]] = {}
        for text in conditions:
            condition = _Condition(text)
            clauses.setdefault((condition.field, "" if condition.sign == "=" else text), []).append(condition)
        self._clauses = list(clauses.values())
        self.fields = list(dict.fromkeys(field for field, _ in clauses))

    def lacking(self, fields: Fields) -> list[str]:
        """Return the tested fields that are absent, null or empty."""
        return [name for name in self.fields if _spelled(find(fields, name)) in _NO_VALUE]

    def accepts(self, fields: Fields) -> bool:
        """Raises ValueError if the answer depends on a value that cannot be compared, so the order does not matter."""
        undecided: list[ValueError] = []
        for alternatives in self._clauses:
            value, errors = find(fields, alternatives[0].field), []
            for condition in alternatives:
                try:
                    if condition.holds(value):
                        break
                except ValueError as error:
                    errors.append(error)
            else:
                if not errors:
                    return False
                undecided += errors
        if undecided:
            raise undecided[0]
        return True
