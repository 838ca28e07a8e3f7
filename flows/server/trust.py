"""Which Python filters may run. Whoever can open the UI can fill in its forms, and must not get to run code."""

import os
from collections.abc import Iterable

from tokenmill.errors import InputError

ALLOWED_FILTERS = "TOKENMILL_ALLOWED_FILTERS"


def allow_filters(settings: Iterable[str | None]) -> None:
    """Let the runs that this process starts use these values of `python_filter`, with their absolute paths."""
    os.environ[ALLOWED_FILTERS] = "\n".join([*_allowed(), *filter(None, settings)])


def is_deployed() -> bool:
    """Tell whether the settings came through Prefect's API, from a form or a schedule, and not from a caller."""
    from prefect.runtime import deployment

    return bool(os.environ.get("PREFECT__FLOW_RUN_ID") or deployment.id)


def check_filter(setting: str) -> None:
    if is_deployed() and setting not in _allowed():
        raise InputError(
            f"The Python filter {setting} was not run, since a form or a deployment cannot name code. Put it in a "
            f"recipe and give that to `tokenmill serve`, or list it in {ALLOWED_FILTERS} where the worker starts."
        )


def _allowed() -> list[str]:
    return os.environ.get(ALLOWED_FILTERS, "").splitlines()
