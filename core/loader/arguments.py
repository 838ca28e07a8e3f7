"""Checking the numbers that a training script passes in."""

from numbers import Integral

from tokenmill.errors import InputError


def whole_number(name: str, value: object, low: int, high: int | None = None) -> int:
    """Return a Python int, which JSON can hold, even when given one of NumPy's."""
    if not isinstance(value, Integral) or int(value) < low or (high is not None and int(value) > high):
        limits = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be an integer {limits}, not {value!r}.")
    return int(value)
