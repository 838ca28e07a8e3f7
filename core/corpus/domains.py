"""The built-in domains, and how a path or a field's value falls into one."""

from collections.abc import Iterable

OTHER = "other"
DOMAINS = ("logic", "code", "tools", "web", OTHER)


def domain_of(folders: Iterable[str]) -> str:
    """Return the first built-in domain that is among these folder names: ["Web", "code"] gives "code"."""
    names = {folder.lower() for folder in folders}
    return next((domain for domain in DOMAINS if domain in names), OTHER)


def canonical_domain(name: str) -> str:
    """Fold the letter case of a built-in domain; leave any other name as it is."""
    return name.lower() if name.lower() in DOMAINS else name


def domain_order(name: str) -> tuple[int, str]:
    """A sort key: the built-in domains in their order, then the others by name."""
    return (DOMAINS.index(name) if name in DOMAINS else len(DOMAINS), name)
