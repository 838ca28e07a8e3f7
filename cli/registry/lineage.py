"""`lineage`, as a tree, JSON or a Mermaid graph."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

from cyclopts import Parameter
from rich.console import Group
from rich.tree import Tree

from tokenmill.cli.output import Home, Json, Switch, print_json, say
from tokenmill.cli.registry.common import line, open_registry, short, size, when
from tokenmill.cli.registry.details import cell, print_unfolded
from tokenmill.json_records import to_json
from tokenmill.storage.mixes import drawn_inputs
from tokenmill.storage.records import Input, Lineage, Node, is_corpus

_INPUTS_SHOWN = 20
_MAX_DEPTH = 20  # a vocabulary that grows every night has thousands of ancestors in one line


def lineage(
    ref: str,
    /,
    *,
    format: Literal["tree", "json", "mermaid"] = "tree",
    mermaid: Switch = False,
    everything: Annotated[Switch, Parameter(name="--all")] = False,
    home: Home = None,
    json: Json = False,
) -> None:
    """Show what a version was made from, down to input files, and what was made from it.

    Args:
        ref: A reference such as dataset/web@3.
        format: How to print it.
        mermaid: Short for --format mermaid.
        everything: List every input file in a tree or graph, not only the first 20 of each artifact.
    """
    with open_registry(home) as registry:
        found = registry.lineage(ref)
        drawn = drawn_inputs(registry, found)
    limit = None if everything else _INPUTS_SHOWN
    inputs = {digest: _input_titles(node.inputs, drawn.get(digest), limit) for digest, node in _nodes(found).items()}
    if json or format == "json":
        relatives = to_json({"ancestors": found.ancestors, "descendants": found.descendants})
        for node in (node for node in relatives["ancestors"] if node["digest"] in drawn):
            node["inputs"] = [file | {"drawn": drawn[node["digest"]][file["sha256"]]} for file in node["inputs"]]
        print_json({"ref": found.ref, **to_json(found.node), **relatives})
    elif mermaid or format == "mermaid":
        say("\n".join(_graph(found, inputs)))
    else:
        _print_trees(found, inputs)


def _nodes(found: Lineage) -> dict[str, Node]:
    return {node.digest: node for node in (found.node, *found.ancestors, *found.descendants)}


def _title(node: Node) -> str:
    title = f"{', '.join(node.refs) or node.kind} {short(node.digest)}"
    if node.tombstone:
        note = f": {node.tombstone.why}" if node.tombstone.why else ""
        return line(f"{title} [{node.state} {when(node.tombstone.at)} by {node.tombstone.who}{note}]")
    return title if node.state == "stored" else f"{title} [{node.state}]"


def _input_titles(inputs: Sequence[Input], drawn: Counter[str] | None, limit: int | None) -> list[str]:
    """Behind a mix, the files of which it holds nothing come last."""

    def title(file: Input) -> str:
        count = None if drawn is None or not is_corpus(file) else drawn[file.sha256]
        note = "" if count is None else f"; {count:,} drawn" if count else "; none drawn"
        return line(f"{file.location} sha256:{file.sha256} ({size(file.size)}{note})")

    shown = sorted(inputs, key=lambda file: drawn is not None and not drawn[file.sha256])[:limit]
    titles = list(map(title, shown))
    return titles + ([f"and {len(inputs) - len(shown):,} more files (--all)"] if len(inputs) > len(shown) else [])


def _print_trees(found: Lineage, inputs: Mapping[str, list[str]]) -> None:
    nodes, children = _nodes(found), defaultdict(list)
    for node in found.descendants:
        for parent in node.parents:
            children[parent].append(node.digest)
    say("Made from:")
    _print_tree(found.node, nodes, {d: [*node.parents, *inputs[d]] for d, node in nodes.items()})
    if found.descendants:
        say("\nUsed by:")
        _print_tree(found.node, nodes, children)


def _print_tree(root: Node, nodes: Mapping[str, Node], below: Mapping[str, Sequence[str]]) -> None:
    """An entry of `below` is a node's digest, or else a finished line. Each node is opened once."""
    opened, roots = set(), [root.digest]

    def grow(entry: str, depth: int) -> Tree:
        if not (node := nodes.get(entry)):
            return Tree(cell(entry))
        if entry in opened:
            return Tree(cell(f"{_title(node)} (see above)"))
        if depth == _MAX_DEPTH:
            roots.append(entry)
            return Tree(cell(f"{_title(node)} (see below)"))
        opened.add(entry)
        tree = Tree(cell(f"{_title(node)} ({node.flow}, run {node.run})"))
        tree.children = [grow(inner, depth + 1) for inner in below.get(entry, ())]
        return tree

    print_unfolded(Group(*(grow(entry, 0) for entry in roots if entry not in opened)))


def _graph(found: Lineage, inputs: Mapping[str, list[str]]) -> Iterator[str]:
    nodes = _nodes(found)
    names = {digest: f"n{number}" for number, digest in enumerate(nodes)}
    yield "graph LR"
    for digest, node in nodes.items():
        yield f'  {names[digest]}["{_label(_title(node))}"]'
        yield from (f"  {names[parent]} --> {names[digest]}" for parent in node.parents)
        for title in inputs[digest]:
            if title not in names:
                names[title] = f"n{len(names)}"
                yield f'  {names[title]}(["{_label(title)}"])'
            yield f"  {names[title]} --> {names[digest]}"


def _label(text: str) -> str:
    """Write as a number whatever Mermaid, or the Markdown and HTML inside its labels, might act on."""
    return re.sub(r"[^\w /@.,:()-]|_|:(?=//)|(?<=fa):", lambda match: f"#{ord(match[0])};", text)
