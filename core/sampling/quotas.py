"""From weights to whole numbers of passages. Fractions are exact, so that no floor depends on rounding."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction

from tokenmill.corpus.domains import DOMAINS, domain_order
from tokenmill.errors import InputError, suggest
from tokenmill.sampling.options import SampleOptions


@dataclass(frozen=True)
class Quotas:
    """Each table has the domains that are present, in their order."""

    weights: dict[str, float]
    derived: dict[str, int]
    capped: dict[str, int]
    """The derived quotas, shrunk to fit `input_sentence_size`."""


def apportion(total: int, weights: Mapping[str, Fraction | int]) -> dict[str, int]:
    """Give each the floor of its share, and the rest to the largest fractions, the earlier on ties.

    10 by {"a": 1, "b": 1, "c": 1} gives {"a": 4, "b": 3, "c": 3}.
    """
    whole = sum(weights.values()) or 1
    shares = {name: Fraction(total * weight, whole) for name, weight in weights.items()}
    counts = {name: math.floor(share) for name, share in shares.items()}
    leftover = int(sum(shares.values())) - sum(counts.values())
    for name in sorted(shares, key=lambda name: counts[name] - shares[name])[:leftover]:
        counts[name] += 1
    return counts


def weighted_domains(options: SampleOptions) -> dict[str, float]:
    """Return every domain that the resolved options speak of, with its weight."""
    return dict.fromkeys(options.quota_overrides, 0.0) | (options.domain_weights or {}) | options.quota_weights


def plan_quotas(options: SampleOptions, present: Collection[str], sizes: Mapping[str, int] | None = None) -> Quotas:
    """With `sizes`, the domains that have no weight share by size what the others' weights leave of 1."""
    assert options.quota_total_lines and options.input_sentence_size, "the options must be resolved"
    table = weighted_domains(options)
    _check_names(options, present)
    if len(present) == 1:  # a lone domain has the whole sample, whatever its weight would be
        table = dict.fromkeys(present, 1.0) | table
    weights = {name: Fraction(str(table[name])) for name in present if name in table}
    missing, rest = sorted(set(present) - table.keys()), 1 - sum(weights.values(), Fraction())
    if missing and sizes is not None and rest > 0:
        amounts = {name: sizes.get(name, 0) for name in missing}
        amounts = amounts if any(amounts.values()) else dict.fromkeys(missing, 1)
        whole = sum(amounts.values())
        weights |= {name: rest * amount / whole for name, amount in amounts.items()}
    elif missing:
        example = ",".join(f"{name}=0.2" for name in missing)
        raise InputError(f'The domain "{missing[0]}" has no weight. Give it one, as in --quota-weights {example}')
    weights = {name: weights[name] for name in sorted(present, key=domain_order)}
    derived = apportion(options.quota_total_lines, weights)
    derived |= {name: quota for name, quota in options.quota_overrides.items() if name in derived}
    if not any(derived.values()):
        raise InputError(
            f"The weights or quotas of the corpus's domains ({', '.join(derived)}) are all zero. "
            "Raise one with --quota-weights or --quota-overrides."
        )
    capped = apportion(min(options.input_sentence_size, sum(derived.values())), derived)
    total = sum(weights.values()) or 1
    return Quotas({name: float(weight / total) for name, weight in weights.items()}, derived, capped)


def _check_names(options: SampleOptions, present: Collection[str]) -> None:
    known = {*DOMAINS, *present, *(options.domain_weights or {})}
    for flag, names in (("--quota-weights", options.quota_weights), ("--quota-overrides", options.quota_overrides)):
        for name in sorted(names.keys() - known):
            raise InputError(
                f'{flag}: there is no domain "{name}".{suggest(name, known)} '
                f"A new domain comes from a corpus argument such as {name}=PATH."
            )


def settle(quotas: Mapping[str, int], available: Mapping[str, int], on_shortfall: str) -> tuple[dict[str, int], str]:
    """Return how many passages each domain gives, and a warning, which is empty if every quota is filled."""
    short = [name for name, quota in quotas.items() if available[name] < quota]
    if not short:
        return dict(quotas), ""
    problem = "Too few distinct passages to fill the quota of " + ", ".join(
        f"{name} ({available[name]:,} of {quotas[name]:,})" for name in short
    )
    if on_shortfall == "fail":
        raise InputError(f"{problem}. Add text, lower the quotas, or pass --on-shortfall warn, scale or repeat.")
    total = sum(quotas.values())
    if on_shortfall == "scale":
        counts = apportion(min(available[name] * total // quotas[name] for name in short), quotas)
        if not any(counts.values()):
            raise InputError(f"{problem}, so keeping the shares leaves nothing. Give that domain a weight of 0.")
        remedy = "The other domains were shrunk to keep the shares."
    else:
        counts = {name: min(quota, available[name]) for name, quota in quotas.items()}
        remedy = "--on-shortfall scale or repeat keeps the shares." if len(quotas) > 1 else ""
        given = sum(counts.values())
        if given and all(abs(counts[name] / given - quota / total) < 0.005 for name, quota in quotas.items()):
            remedy = "So the sample is smaller than was asked for, and has the right shares."
    counted = counts
    if on_shortfall == "repeat":
        counted = repeat_to_shares(quotas, counts)
        times = [
            f"{name} {counted[name] / count:,.2f} times" for name, count in counts.items() if counted[name] > count
        ]
        remedy = f"The text is counted more than once: {', '.join(times)}." if times else ""
    achieved = sum(counted.values()) or 1
    shares = ", ".join(f"{name} {counted[name] / achieved:.1%} (target {quotas[name] / total:.1%})" for name in quotas)
    return counts, f"{problem}. Achieved shares: {shares}. {remedy}".strip()


def repeat_to_shares(quotas: Mapping[str, int], counts: Mapping[str, int]) -> dict[str, int]:
    """Return the passages that each domain counts for. The one nearest its quota counts once; an empty one cannot."""
    filled = max((Fraction(count, quotas[name]) for name, count in counts.items() if count), default=0)
    return {name: round(quotas[name] * filled) if count else 0 for name, count in counts.items()}
