"""What the mixes in a lineage really hold. A mix draws some documents of its sources, and may have none of a file."""

from collections import Counter
from collections.abc import Iterator

from tokenmill.errors import CheckError
from tokenmill.storage.db.takedowns import load_erasures
from tokenmill.storage.lookups import load_artifacts
from tokenmill.storage.records import Lineage, Node
from tokenmill.storage.registry import Registry


def drawn_inputs(registry: Registry, lineage: Lineage) -> dict[str, Counter[str]]:
    """Return, for each dataset that is an ancestor only by way of a mix, the mixes' documents by their input's hash.

    That is empty if there is no mix, or if one can no longer be read.
    """
    nodes = {node.digest: node for node in (lineage.node, *lineage.ancestors)}
    direct, waiting, drawn = {lineage.node.digest}, [lineage.node], Counter[str]()
    try:
        for node in waiting:
            if node.flow == "mix":
                for counts in _counts(registry, node):
                    drawn.update(counts)
            else:
                waiting += [nodes[parent] for parent in node.parents if parent not in direct]
                direct.update(node.parents)
    except CheckError:
        return {}
    return {digest: drawn for digest in nodes.keys() - direct if nodes[digest].kind == "dataset"}


def _counts(registry: Registry, mix: Node) -> Iterator[dict[str, int]]:
    from tokenmill.corpus.tally import count_sources  # here, so that other lineages need no NumPy
    from tokenmill.storage.store.tables import open_table, table_files

    erasure = registry.database.read(load_erasures, digests=[mix.digest]).get(mix.digest)
    digest = erasure.trace if erasure and erasure.trace else mix.digest
    for file in table_files(load_artifacts(registry, [digest])[digest]):
        with open_table(registry.store, file) as table:
            if "source" in table.names and "reason" not in table.names:
                yield count_sources(table.tensor("source"))
