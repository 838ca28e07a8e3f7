"""Train a tiny transformer on a tokenmill dataset, alone or with several ranks, and resume it at the exact item.

    python examples/pretrain.py DATASET --out checkpoints
    torchrun --standalone --nproc-per-node 4 examples/pretrain.py DATASET --resume checkpoints/step-50

It prints one line of JSON for each step. With --record NAME, each checkpoint enters the registry of TOKENMILL_HOME
as a version of model/NAME.
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tokenmill.loader import TokenDataset, TokenSampler
from tokenmill.storage import Registry

WIDTH, HEADS, LAYERS = 64, 4, 2
RANK, RANKS = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))  # set by torchrun


class TinyTransformer(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, WIDTH), nn.Embedding(seq_len, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0.0, batch_first=True) for _ in range(LAYERS)
        )
        self.head = nn.Linear(WIDTH, vocab_size)

    def forward(self, input_ids: torch.Tensor, position_ids: torch.Tensor) -> torch.Tensor:
        # A position of 0 starts a document. Each token attends to its own document only, up to itself.
        document = (position_ids == 0).cumsum(dim=1)
        blocked = ~(document[:, :, None] == document[:, None, :]).tril()
        hidden = self.tokens(input_ids) + self.positions(position_ids)
        for layer in self.layers:
            hidden = layer(hidden, src_mask=blocked.repeat_interleave(HEADS, dim=0))
        return self.head(hidden)


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: dict[str, torch.Tensor]) -> float:
    """Average over the trained tokens of all ranks, so that the loss does not depend on how many ranks there are."""
    logits, targets = model(batch["input_ids"], batch["position_ids"])[:, :-1], batch["labels"][:, 1:]
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
    totals = torch.stack([loss.detach(), (targets != -100).sum()])
    if RANKS > 1:
        distributed.all_reduce(totals)
    count = totals[1].clamp(min=1)
    optimizer.zero_grad()
    (loss * RANKS / count).backward()  # DistributedDataParallel divides by the ranks
    optimizer.step()
    return float(totals[0] / count)


def save(folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer, progress: dict[str, object]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    states = optimizer.state_dict()["state"]
    flat = {f"{number}.{name}": value for number, state in states.items() for name, value in state.items()}
    save_file(flat, folder / "optimizer.safetensors")
    (folder / "progress.json").write_text(json.dumps(progress))


def resume(folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer, sampler: TokenSampler) -> int:
    """Return the number of steps already taken."""
    model.load_state_dict(load_file(folder / "model.safetensors"))
    states: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in load_file(folder / "optimizer.safetensors").items():
        number, _, name = key.partition(".")
        states.setdefault(int(number), {})[name] = value
    optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
    progress = json.loads((folder / "progress.json").read_text())
    sampler.load_state_dict(progress["sampler"])
    return int(progress["step"])


def batches(loader: DataLoader, sampler: TokenSampler, size: int) -> Iterator[tuple[dict[str, torch.Tensor], int]]:
    """Yield batches for ever, each with the number of items that all ranks have then consumed in its epoch."""
    while True:
        for number, batch in enumerate(loader, 1):
            yield batch, sampler.start + number * size
        sampler.set_epoch(sampler.epoch + 1)


def location_of(dataset: str) -> str:
    """Look up in the registry whatever is neither a URL nor a dataset's folder."""
    if "://" in dataset or Path(dataset, "manifest.json").exists():
        return dataset
    with Registry.open() as registry:
        return str(registry.get(dataset, "dataset").path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny transformer on a tokenmill dataset.")
    parser.add_argument("dataset", help="a reference such as web@prod, or a folder or URL")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seq-len", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=16, help="items in one step of all ranks")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--out", type=Path, help="the folder for checkpoints")
    parser.add_argument("--save-every", type=int, default=50, help="the last step is saved too")
    parser.add_argument("--record", metavar="NAME", help="the name to register the checkpoints under")
    parser.add_argument("--resume", type=Path, help="a checkpoint to continue from")
    options = parser.parse_args()

    if RANKS > 1:
        distributed.init_process_group("gloo")
    dataset = TokenDataset(location_of(options.dataset), split="train", seq_len=options.seq_len)
    sampler = TokenSampler(dataset, seed=0, global_batch_size=options.batch_size)
    loader = DataLoader(dataset, options.batch_size // RANKS, sampler=sampler, num_workers=options.workers)

    torch.manual_seed(0)
    model = TinyTransformer(dataset.vocab_size, options.seq_len)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    done = resume(options.resume, model, optimizer, sampler) if options.resume else 0
    replicated = DistributedDataParallel(model) if RANKS > 1 else model

    steps = range(done + 1, options.steps + 1)
    for step, (batch, consumed) in zip(steps, batches(loader, sampler, options.batch_size), strict=False):
        loss = train_step(replicated, optimizer, batch)
        if RANK == 0:
            print(json.dumps({"step": step, "epoch": sampler.epoch, "loss": loss}), flush=True)
            if options.out and (step % options.save_every == 0 or step == options.steps):
                progress = {"step": step, "sampler": sampler.state_dict(consumed=consumed)}
                save(options.out / f"step-{step}", model, optimizer, progress)
                if options.record:
                    with Registry.open() as registry:
                        registry.record_model(options.out / f"step-{step}", options.record, [dataset.digest])
    if RANKS > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
