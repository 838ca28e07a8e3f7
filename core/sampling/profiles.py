"""Named sets of sampling settings: the built-in ones, those in a user's file, and the tuning for Kaggle."""

import difflib
import math
import os
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from tokenmill.corpus.domains import canonical_domain
from tokenmill.errors import InputError, suggest
from tokenmill.io.files import SizeLimit, read_json
from tokenmill.options import Count, Counts, Options, Weights


def _check_table(table: dict[str, Any]) -> dict[str, Any]:
    for name, value in table.items():
        if value < 0:
            raise ValueError(f'"{name}" is negative')
    checked = {canonical_domain(name): value for name, value in table.items()}
    if len(checked) < len(table):
        raise ValueError("a domain is given twice, in different letter case")
    return checked


DomainWeights = Annotated[Weights, AfterValidator(_check_table)]
DomainCounts = Annotated[Counts, AfterValidator(_check_table)]
Passages = Annotated[Count, Field(ge=1, le=10**12)]
PassageBytes = Annotated[Count, Field(ge=4, le=1 << 24)]  # a character may need four


class Profile(Options):
    input_sentence_size: Passages = 1_500_000
    quota_total_lines: Passages = 2_500_000
    max_sentence_length: PassageBytes = 2048
    domain_weights: DomainWeights = Field(default={})
    domain_quota: DomainCounts = Field(default={})

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if not any((self.domain_weights or self.domain_quota).values()):
            raise ValueError('its weights are missing or all zero; give "domain_weights", such as {"web": 1}')
        return self

    def settings(self) -> dict[str, Any]:
        """Return the values for `SampleOptions`. The older `domain_quota` serves as weights and as their total."""
        values = self.model_dump(exclude={"domain_quota"})
        if not self.domain_weights:
            values["domain_weights"] = {name: float(lines) for name, lines in self.domain_quota.items()}
            if "quota_total_lines" not in self.model_fields_set:
                values["quota_total_lines"] = sum(self.domain_quota.values())
        return values


_WEIGHTS = {"logic": 0.22, "code": 0.30, "tools": 0.16, "web": 0.28, "other": 0.04}
_KAGGLE_SIZE, _KAGGLE_CAP, _KAGGLE_GB, _CAP_GB = 750_000, 2_800_000, 13, 30

BUILT_IN = {
    "standard": Profile(domain_weights=_WEIGHTS),
    "kaggle": Profile(domain_weights=_WEIGHTS, input_sentence_size=_KAGGLE_SIZE, quota_total_lines=2_100_000),
}


def default_profile() -> str:
    return "kaggle" if os.environ.get("KAGGLE_KERNEL_RUN_TYPE") else "standard"


def load_profile(name: str, path: Path | None) -> Profile:
    custom = _read_profiles(path) if path else {}
    if name not in custom:
        if name in BUILT_IN:
            return BUILT_IN[name]
        names = sorted({*BUILT_IN, *custom})
        raise InputError(
            f'There is no profile "{name}".{suggest(name, names)} '
            f"Choose among {', '.join(names)}, or define it in a --profile-file."
        )
    # A file made for another script may hold that script's own keys. Only a near miss of ours is a mistake.
    for key in custom[name].keys() - Profile.model_fields.keys():
        if near := difflib.get_close_matches(key, Profile.model_fields, n=1, cutoff=0.8):
            raise InputError(f'{path}, profile "{name}": unknown key "{key}". Did you mean "{near[0]}"?')
    try:
        return Profile(**{key: value for key, value in custom[name].items() if key in Profile.model_fields})
    except ValidationError as error:
        fault = error.errors()[0]
        place = ", ".join([f'{path}, profile "{name}"', *map(str, fault["loc"])])
        raise InputError(f"{place}: {fault['msg'].removeprefix('Value error, ')}. Correct the file.") from error


def _read_profiles(path: Path) -> dict[str, dict[str, Any]]:
    if path.is_file():
        SizeLimit("profile file", 16 << 20).check(path, path.stat().st_size)
    value = read_json(path)
    profiles = value.get("profiles", value) if isinstance(value, dict) else None
    if not isinstance(profiles, dict) or not all(isinstance(entry, dict) for entry in profiles.values()):
        raise InputError(f'{path}: not a profile file. Write it as {{"NAME": {{"domain_weights": {{"web": 1}}}}}}.')
    return profiles


def kaggle_sample_size() -> int | None:
    """Return the size for the memory that the environment states, or None if that is no more than Kaggle's least."""
    gigabytes = _number_in("TOKENIZER_MAX_RAM_GB")
    if gigabytes is None or gigabytes <= _KAGGLE_GB:
        return None
    given = _number_in("TOKENIZER_SPM_AUTO_MAX_INPUT_SENTENCE_SIZE")
    cap = _KAGGLE_CAP if given is None else max(_KAGGLE_SIZE, math.floor(given))
    rise = min(Fraction(1), (gigabytes - _KAGGLE_GB) / (_CAP_GB - _KAGGLE_GB))
    return _KAGGLE_SIZE + math.floor(rise * (cap - _KAGGLE_SIZE))


def _number_in(variable: str) -> Fraction | None:
    text = os.environ.get(variable, "").strip()
    try:
        return Fraction(str(min(float(text), 1e12))) if text else None
    except ValueError:
        raise InputError(f"{variable} is {text!r}. Set it to a number, or unset it.") from None
