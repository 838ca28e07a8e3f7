"""What each flow makes and refers to, and from that the order of a pipeline's steps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tokenmill.errors import InputError
from tokenmill.exports.options import TOKENIZER_FORMATS
from tokenmill.flows.settings.comparing import hub_source
from tokenmill.growth.options import BLANK
from tokenmill.io.locations import is_url
from tokenmill.storage.refs import LATEST, parse_ref

TOKENIZER, DATASET, EXPORT = "tokenizer", "dataset", "export"

MAKES: dict[str, tuple[str, ...]] = {
    "build": (TOKENIZER, DATASET),
    "import": (TOKENIZER, DATASET),  # one of the two, as its source turns out
    **dict.fromkeys(["train", "grow", "actions train"], (TOKENIZER,)),
    **dict.fromkeys(["shard", "mix", "distill", "actions shard"], (DATASET,)),
    "export": (EXPORT,),
    **dict.fromkeys(["verify", "compare", "contribute", "reproduce", "audit"], ()),
}
"""The flows that can be a step, and the kinds of version that each registers."""


@dataclass(frozen=True)
class Reference:
    """`step` is None for a reference to the registry. `name` is that of the step's version."""

    given: str
    kind: str | None
    step: str | None = None
    name: str | None = None


def names_made(flow: str, settings: Any) -> list[tuple[str, str]]:
    """Return the kind and the name of each version that a step registers."""
    if flow == "export":
        return [(EXPORT, f"{settings.ref.rpartition('/')[2].partition('@')[0]}-{settings.format}")]
    if flow == "train" and len(settings.vocab_size) > 1:
        return [(TOKENIZER, f"{settings.name}-{size}") for size in settings.vocab_size]
    return [(kind, settings.name) for kind in MAKES[flow]]


def references_of(flow: str, settings: Any) -> Iterator[Reference]:
    match flow:
        case "shard" | "actions shard":
            yield Reference(settings.tokenizer, TOKENIZER)
        case "grow" | "contribute" if settings.ref != BLANK:
            yield Reference(settings.ref, TOKENIZER)
        case "compare":
            yield from (Reference(ref, TOKENIZER) for ref in settings.tokenizers if not hub_source(ref))
        case "mix":
            sources = [settings.dataset] if settings.dataset else settings.shares
            yield from (Reference(ref, DATASET) for ref in (*sources, *settings.after))
        case "distill" | "verify" if not (is_url(settings.dataset) or settings.dataset.startswith("/")):
            yield Reference(settings.dataset, DATASET)
        case "export":
            yield Reference(settings.ref, TOKENIZER if settings.format in TOKENIZER_FORMATS else DATASET)
        case "reproduce":
            yield Reference(settings.ref, None)


def bind(reference: Reference, key: str, made: Mapping[str, list[tuple[str, str]]]) -> Reference:
    """Find the step that a reference in the step `key` means: by its key, or else by a name that it registers."""
    if "@" in reference.given or ":" in reference.given:
        return reference
    ref = parse_ref(reference.given)
    kind = reference.kind or ref.kind
    fitting = {step: [each for each in versions if kind in (None, each[0])] for step, versions in made.items()}
    if ref.name in made and (fitting[ref.name] or not ref.kind):
        step, versions = ref.name, fitting[ref.name]
    else:
        found = [(step, each) for step in made for each in fitting[step] if each[1] == ref.name and step != key]
        if not found:
            return reference
        step, versions = found[0][0], [each for _, each in found]
    if len(versions) > 1:
        raise InputError(f'"{reference.given}" could mean {" or ".join(map("/".join, versions))}. Write one of those.')
    kind, name = versions[0] if versions else (kind, None)  # `in_order` refuses None, once it has looked for cycles
    return Reference(reference.given, kind, step, name)


def in_order(references: Mapping[str, list[Reference]]) -> list[str]:
    """Return the steps' keys, each after those that it refers to, and otherwise as the file has them."""
    sorter = TopologicalSorter({key: [each.step for each in own if each.step] for key, own in references.items()})
    in_registry = f"For a version in the registry, write NAME@{LATEST}."
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise InputError(f"the steps refer to one another in a cycle: {cycle}. {in_registry}") from None
    for key, each in ((key, each) for key, own in references.items() for each in own):
        if each.step and not each.name:
            wanted = each.kind or "version"
            raise InputError(f'the step "{key}" needs a {wanted}, and the step "{each.step}" makes none. {in_registry}')
    order, ready = list[str](), set[str]()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        order.append(next(key for key in references if key in ready))
        ready.remove(order[-1])
        sorter.done(order[-1])
    return order
