"""nanoGPT's train.bin and val.bin, which are bare uint16, and the meta.pkl from which it takes the vocabulary."""

import pickle  # noqa: TID251  (only written, since nanoGPT reads no other form)

from tokenmill.exports.target import Contents, Stream, Target, read_chunks
from tokenmill.tokenizer.engine import open_engine


class NanoGpt(Target):
    separator = "after"
    max_vocab_size = 2**16

    def write(self, stream: Stream) -> None:
        for _ in self.write_flat(stream, self.folder / f"{stream.split}.bin"):
            pass

    def read(self, split: str) -> Contents:
        return Contents(read_chunks(self.folder / f"{split}.bin", "<u2"))

    def finish(self) -> None:
        # Training reads only vocab_size. sample.py spells its prompt out with stoi, and prints with itos.
        engine = open_engine(self.tokenizer)
        itos = {token: engine.token_bytes(token).decode(errors="replace") for token in range(self.manifest.vocab_size)}
        stoi = {text: token for token, text in itos.items() if len(text) == 1 and text != "\ufffd"}
        meta = {"vocab_size": self.manifest.vocab_size, "itos": itos, "stoi": stoi}
        (self.folder / "meta.pkl").write_bytes(pickle.dumps(meta, protocol=4))
        for name in ("train.bin", "val.bin"):
            if not (self.folder / name).exists():
                self.warnings.append(f"nanoGPT needs {name}, but the dataset has no such split. See --splits.")
