"""The steps of growth: the blank tokenizer, and a child from a parent and some sources' counts."""

from collections.abc import Mapping
from pathlib import Path

from tokenmill.growth.grow import Parent, grow_child
from tokenmill.growth.options import BLANK, GrowthOptions
from tokenmill.growth.report import checked_texts
from tokenmill.json_records import JsonRecord
from tokenmill.sampling.sample import COUNTS_FILE
from tokenmill.storage.records import Artifact
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Step
from tokenmill.tokenizer.agreement import check_tokenizer
from tokenmill.tokenizer.details import TokenizerDetails
from tokenmill.tokenizer.formats.neuro import blank_model
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.training.counts import WordCounts


class MakeBlank(Step[JsonRecord]):
    declaration = Declaration("blank", 1, BLANK, "Starting", kind="tokenizer")

    def run(self, store: Store, folder: Path) -> JsonRecord:
        save_tokenizer(blank_model(), folder)
        return JsonRecord()


class Grown(JsonRecord):
    """With no token to add, there is no `tokenizer`, and no artifact."""

    added: dict[str, int]
    joined_marks: bool = False
    tokenizer: TokenizerDetails | None = None


class GrowTokenizer(Step[Grown]):
    declaration = Declaration("grow", 1, "grow", "Growing", ("sentencepiece", "tokenizers"), "tokenizer")
    parent: Artifact
    sources: Mapping[str, Artifact]
    options: GrowthOptions

    def run(self, store: Store, folder: Path) -> Grown:
        parent = Parent.read(store.folder(self.parent), self.parent.digest)
        tables = {name: WordCounts.load(store.file(each.file(COUNTS_FILE))) for name, each in self.sources.items()}
        child = grow_child(parent, tables, self.options)
        if child.model.vocab_size == parent.model.vocab_size:
            return Grown(added=dict(child.added))
        child.save(parent, folder)
        return Grown(
            added=dict(child.added),
            joined_marks=getattr(child.model, "split", None) != getattr(parent.model, "split", None),
            tokenizer=check_tokenizer(folder, checked_texts(child.tokens, tables.values())),
        )

    def parents(self) -> list[str]:
        return list(dict.fromkeys([self.parent.digest, *(self.sources[name].digest for name in sorted(self.sources))]))
