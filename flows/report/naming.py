"""What a run is called in the UI: its flow and subject, and then what it made. A name that a person gave stays."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from tokenmill.flows.report.markdown import plain
from tokenmill.io.locations import redact

_MAX_CHARACTERS = 150

# What Prefect's form fills its Run Name with is one of these, and an animal.
_SUGGESTED = re.compile(
    r"(Awesome|Ergonomic|Fantastic|Generic|Gorgeous|Handcrafted|Handmade|Incredible|Intelligent|Licensed|Practical"
    r"|Refined|Rustic|Sleek|Small|Tasty|Unbranded)-[A-Z][\w' -]*"
)


def run_name(outcome: str = "") -> str:
    """Return the current run's name. Where it may only look random, the name that it had follows in brackets."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    settings, run = dict(flow_run.parameters.get("settings") or {}), context.flow_run
    subject = next((settings[key] for key in ("name", "ref", "dataset") if settings.get(key)), "")
    own = plain(f"{flow_run.flow_name} {redact(str(subject))}")[:_MAX_CHARACTERS]
    named = f"{own} → {outcome}"[:_MAX_CHARACTERS] if outcome else own
    if run.deployment_id is None or run.auto_scheduled or run.name == own:
        return named
    given = match[1] if (match := re.fullmatch(rf"{re.escape(own)} \((.*)\)", run.name)) else run.name
    return f"{named} ({given})" if _looks_random(given) else run.name


def _looks_random(name: str) -> bool:
    words = name.split("-")
    return bool(_SUGGESTED.fullmatch(name)) or (len(words) == 2 and _random_words().issuperset(words))


@cache
def _random_words() -> set[str]:
    """The words from which a Prefect server names runs."""
    from coolname.data import config

    rules: Iterable[Any] = config.values()
    return {word for rule in rules for word in rule.get("words", ())}
