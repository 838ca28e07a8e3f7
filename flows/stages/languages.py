"""Counting, by language, the documents that a run keeps."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tokenmill.corpus.inputs import Unit
from tokenmill.flows.stages.cleaning import ScreenedCorpus
from tokenmill.storage.records import StoredFile


def kept_languages(
    screened: ScreenedCorpus, dropped: Iterable[tuple[Unit, StoredFile]] | None = None
) -> dict[str, int] | None:
    """Commonest first; None without --language. A dataset, which loses copies too, gives its lists of losses."""
    if screened.languages is None:
        return None
    lists, counts = defaultdict[int, list[StoredFile]](list), Counter[str]()
    for unit, listed in dropped or ():
        lists[id(unit)].append(listed)
    tables = zip(screened.corpus.units, screened.languages, strict=True)
    jobs = [(screened.lists(unit), file, None if dropped is None else lists[id(unit)]) for unit, file in tables if file]
    for found in screened.spread.each(screened.left_out.languages, jobs):
        counts.update(found)
    return dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0])))
