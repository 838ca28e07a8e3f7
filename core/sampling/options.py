"""The settings that shape a sample."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from tokenmill.options import Flag, Options
from tokenmill.sampling.profiles import (
    DomainCounts,
    DomainWeights,
    PassageBytes,
    Passages,
    default_profile,
    kaggle_sample_size,
    load_profile,
)

_FROM_PROFILE = ("quota_total_lines", "input_sentence_size", "max_sentence_length", "domain_weights")


class SampleOptions(Options):
    profile: str | None = None
    """The defaults for the sample's size and weights: standard, kaggle, or one from --profile-file."""

    profile_file: Annotated[str | None, Flag(path=True)] = None
    """A JSON file of further profiles, of up to 16 MiB."""

    quota_total_lines: Passages | None = None
    """The number of passages that is shared out among the domains."""

    input_sentence_size: Passages | None = None
    """The most passages in the whole sample. The domains keep their shares."""

    max_sentence_length: PassageBytes | None = None
    """The most bytes in one passage."""

    domain_weights: DomainWeights | None = None
    """All the domains' weights, in place of the profile's table."""

    quota_weights: DomainWeights = Field(default={})
    """Replace some domains' weights, as in code=0.4,web=0.2."""

    quota_overrides: DomainCounts = Field(default={})
    """Set some domains' quotas outright, as in code=400000."""

    on_shortfall: Literal["warn", "scale", "repeat", "fail"] = "warn"
    """When a domain cannot fill its quota: warn; keep the shares by shrinking the others (scale) or by counting its
    text more than once (repeat); or stop."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides which passages are sampled. Splits do not depend on it."""

    def resolved(self) -> Self:
        """Fold in the profile and the environment, so that the recorded settings repeat the run without them."""
        settings = super().resolved()
        unset = [name for name in _FROM_PROFILE if getattr(settings, name) is None]
        name = settings.profile or default_profile()
        values = {}
        if unset or settings.profile_file:
            values = load_profile(name, Path(settings.profile_file) if settings.profile_file else None).settings()
        if name == "kaggle" and "input_sentence_size" in unset:
            values["input_sentence_size"] = kaggle_sample_size() or values["input_sentence_size"]
        return settings.model_copy(update={"profile": name, "profile_file": None} | {key: values[key] for key in unset})
