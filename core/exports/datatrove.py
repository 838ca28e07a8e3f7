"""datatrove's token files, which nanotron reads: a folder for each split with a .ds file and its companions."""

import shutil
from pathlib import Path

import humanize

from tokenmill.dataset.manifest import TOKENIZER_FOLDER
from tokenmill.exports.target import Contents, Stream, Target, expect, read_chunks


class Datatrove(Target):
    separator = "as stored"
    holds_mask = holds_boundaries = True

    def _path(self, split: str, suffix: str = "") -> Path:
        return self.folder / split / f"{split}.ds{suffix}"

    def _metadata(self, tokens: int) -> bytes:
        name = self.options.tokenizer_name or TOKENIZER_FOLDER
        return f"{name}|{self.dtype.itemsize}\n{tokens}\n{humanize.metric(tokens, unit='T')}".encode()

    def write(self, stream: Stream) -> None:
        split = stream.split
        (self.folder / split).mkdir()
        self._path(split, ".metadata").write_bytes(self._metadata(stream.tokens))
        with self._path(split, ".index").open("wb") as index:
            for offsets in self.write_flat(stream, self._path(split), self._path(split, ".loss")):
                index.write(offsets[1:].astype("<u8").data)

    def read(self, split: str) -> Contents:
        tokens, metadata = self._path(split), self._path(split, ".metadata")
        count = tokens.stat().st_size // self.dtype.itemsize
        expect(metadata.read_bytes() == self._metadata(count), metadata, "its token count differs")
        ends = read_chunks(self._path(split, ".index"), "<u8")
        return Contents(read_chunks(tokens, self.dtype), ends, self.read_mask(self._path(split, ".loss")))

    def finish(self) -> None:
        if not self.options.tokenizer_name:  # nanotron loads whatever the metadata names
            (self.folder / TOKENIZER_FOLDER).mkdir(exist_ok=True)
            for file in filter(Path.is_file, self.tokenizer.iterdir()):
                shutil.copyfile(file, self.folder / TOKENIZER_FOLDER / file.name)
        if self.masked:
            self.warnings.append("The loss mask is in the .ds.loss files, which datatrove's own datasets do not read.")
