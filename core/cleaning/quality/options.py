"""The settings of the quality rules and of language, and the limits that they come to in each domain."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from tokenmill.cleaning.quality.rules import LANGUAGE, PRESETS, RULES
from tokenmill.commas import SETTING
from tokenmill.corpus.domains import canonical_domain
from tokenmill.corpus.passed_over import name_some
from tokenmill.errors import suggest
from tokenmill.options import CommaList, Count, Flag, Options, Strings

EVERY_DOMAIN = ""


@dataclass(frozen=True)
class Policy:
    """The limit of each rule that is in force: in the domains that a setting names, and in all others."""

    named: Mapping[str, Mapping[str, float]]
    others: Mapping[str, float]

    def limits(self, domain: str) -> Mapping[str, float]:
        return self.named.get(domain, self.others)

    def rules(self) -> set[str]:
        return set(self.others).union(*self.named.values())

    def within(self, domain: str) -> "Policy":
        return Policy({}, self.limits(domain))

    def warnings(self, domains: Collection[str]) -> Iterator[str]:
        """Name the settings that did nothing in a corpus with these domains."""
        for domain in self.named:
            if domains and domain not in domains:
                yield (
                    f'--filter or --rule names the domain "{domain}", in which no document was found.'
                    f"{suggest(domain, sorted(domains))} Those found are in {name_some(domains)}."
                )


def _from_table(value: Any) -> Any:
    """A recipe may give the rules as a table, with a table inside it for each domain."""
    if not isinstance(value, dict):
        return value
    return [
        f"{key}={rest}"
        for key, item in value.items()
        for rest in (_from_table(item) if isinstance(item, dict) else ["off" if item is False else item])
    ]


class QualityOptions(Options):
    filter: Annotated[Strings, Flag(text=True, item_start=SETTING)] = Field(default=[])
    """Quality rules: gopher-quality, gopher-repetition, fineweb, web (those three), code or none.
    DOMAIN=PRESET gives a domain its own instead. May be repeated."""

    rule: Annotated[Strings, BeforeValidator(_from_table), Flag(text=True, item_start=SETTING)] = Field(default=[])
    """Change one rule, as in few_words=20, short_lines=off or code=longest_line=2000. May be repeated."""

    min_chars: Count | None = Field(default=None, ge=0)
    """Drop documents with fewer characters."""

    max_chars: Count | None = Field(default=None, ge=1)
    """Drop documents with more characters."""

    language: CommaList = Field(default=[])
    """Keep only documents that are mainly in these languages, such as en,de. Needs the "language" extra."""

    assume_english: bool = False
    """Apply the quality rules to every document as if it were English, which drops most others."""

    @field_validator("filter")
    @classmethod
    def _check_filter(cls, settings: list[str]) -> list[str]:
        list(_presets(settings))
        return settings

    @field_validator("rule")
    @classmethod
    def _check_rule(cls, settings: list[str]) -> list[str]:
        list(map(_parse_rule, settings))
        return settings

    @field_validator("language")
    @classmethod
    def _check_language(cls, names: list[str]) -> list[str]:
        if not names:
            return names
        from tokenmill.cleaning.language import language_code

        return sorted(set(map(language_code, names)))

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        policy = self.policy()
        if LANGUAGE in policy.rules() and not self.language:
            raise ValueError("--rule language=SHARE needs the languages. Name them with --language")
        for limits in (policy.others, *policy.named.values()):
            if (least := limits.get("too_short", 0)) > (most := limits.get("too_long", math.inf)):
                raise ValueError(f"No document has at least {least:,.0f} characters and at most {most:,.0f}")
        return self

    def policy(self) -> Policy:
        presets, changes = list(_presets(self.filter)), list(map(_parse_rule, self.rule))
        flags = {"too_short": self.min_chars, "too_long": self.max_chars, LANGUAGE: 0 if self.language else None}
        in_presets = {name for _, preset in presets for name in PRESETS[preset]}

        def limits(domain: str) -> dict[str, float]:
            chosen = domain if any(own == domain for own, _ in presets) else EVERY_DOMAIN
            found = flags | {name: RULES[name].limit for own, key in presets if own == chosen for name in PRESETS[key]}
            for own, name, limit in changes:  # it would be a surprise if a limit for the web reached code too
                if own == EVERY_DOMAIN and (name in found or name not in in_presets):
                    found[name] = limit
            found |= {name: limit for own, name, limit in changes if own == domain != EVERY_DOMAIN}
            return {name: float(limit) for name, limit in found.items() if limit is not None}

        named = ({own for own, _ in presets} | {own for own, _, _ in changes}) - {EVERY_DOMAIN}
        return Policy({domain: limits(domain) for domain in sorted(named)}, limits(EVERY_DOMAIN))


def _split(setting: str) -> tuple[str, str]:
    domain, _, name = setting.rpartition("=")
    return canonical_domain(domain.strip()), name.strip().lower()


def _presets(settings: list[str]) -> Iterator[tuple[str, str]]:
    for domain, names in map(_split, settings):
        if "=" in domain and "," in domain:
            raise ValueError("give it once for each domain, as in --filter web=web --filter code=code")
        for name in (name.strip().replace("_", "-") for name in names.split(",")):
            if name not in PRESETS:
                raise ValueError(
                    f'there is no preset "{name}".{suggest(name, PRESETS)} Choose from {", ".join(PRESETS)}'
                )
            yield domain, name


def _parse_rule(setting: str) -> tuple[str, str, float | None]:
    """Return the domain, the rule, and its limit or None for "off"."""
    target, value = _split(setting)
    domain, name = _split(target)
    name = name.replace("-", "_")
    if not name or "," in name or ("=" in domain and "," in domain):
        raise ValueError(f'"{setting}" is not NAME=LIMIT or DOMAIN=NAME=LIMIT. Write one at a time, like few_words=20')
    if name not in RULES:
        raise ValueError(f'there is no rule "{name}".{suggest(name, RULES)} docs/quality.md lists them')
    if value == "off":
        return domain, name, None
    try:
        limit = TypeAdapter(float | Count).validate_python(value)
    except ValueError:
        limit = math.nan
    if not 0 <= limit <= (1 if RULES[name].share else 1e15):
        wanted = "a share from 0 to 1" if RULES[name].share else "a number from 0 up"
        raise ValueError(f'"{value}" is no limit for {name}. Give {wanted}, or "off"')
    return domain, name, limit
