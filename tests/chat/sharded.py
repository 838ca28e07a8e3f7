"""Conversations through the encoder and the checker, without a flow."""

import numpy as np

from tests.fixtures.corpora import write_jsonl
from tokenmill.arrays.documents import Documents
from tokenmill.chat.checker import ChatChecker
from tokenmill.chat.encoder import ChatEncoder
from tokenmill.chat.tokenizing import ChatTokenizer
from tokenmill.corpus.discover import discover
from tokenmill.corpus.inputs import Corpus
from tokenmill.corpus.scan import scan_files
from tokenmill.corpus.tally import Tally
from tokenmill.flows.settings.corpus import cut_corpus
from tokenmill.flows.settings.sharding import ShardSettings, cut_sharding
from tokenmill.tokenizer.engine import open_engine


class Sharded:
    def __init__(self, folder, tokenizer, records, **flags):
        records = [record if isinstance(record, dict) else {"messages": record} for record in records]
        paths = [str(write_jsonl(folder / "chat.jsonl", records))]
        self.settings = ShardSettings(corpus=paths, name="x", tokenizer="x", chat=True, **flags).resolved()
        (self.unit,) = Corpus.of(scan_files(discover(paths).files, 1)).units
        encoder = ChatEncoder(tokenizer, cut_sharding(self.settings).chat, cut_corpus(self.settings)[0].options)
        self.tally, self.tokenizer, self.framing = Tally(), tokenizer, encoder.framing
        batches = list(encoder.encode(self.unit, self.tally))
        self.documents = Documents.concat(batches) if batches else None
        self.checker = ChatChecker(tokenizer, encoder.framing)

    def row(self, row):
        return self.documents.ragged("tokens")[row].tolist(), self.documents.ragged("loss_mask")[row].tolist()

    def problems(self):
        return list(self.checker.check(self.documents, np.arange(len(self.documents))))

    def rehash(self):
        columns = self.documents.ragged("tokens"), self.documents.ragged("loss_mask")
        hashes = (
            ChatTokenizer(open_engine(self.tokenizer)).spelled(*columns).sha256(self.documents.array("content_hash"))
        )
        self.documents = self.documents.adding(rendered_hash=hashes)
