"""A Hugging Face causal model as a teacher. Only safetensors weights are read, and no code that comes with them."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError

from tokenmill.arrays.ragged import Array
from tokenmill.distill.format import D2Config
from tokenmill.distill.options import DistillOptions
from tokenmill.errors import InputError
from tokenmill.imports import require

_FILES = ("config.json", "*.safetensors", "*.safetensors.index.json")
_TOKENIZER_FILES = ("token*.json", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "*.model")
_PROBE = "The teacher's  tokenizer, in 12345 steps:\n\tdef f(x): return x**2  # naïve 模型 🙂"
_SOFTMAX_ROWS = 256  # bounds the float32 copies of the logits


@dataclass(frozen=True)
class TeacherFiles:
    """`source` is a folder or a hub id. With `revision`, any machine finds the same files."""

    source: str
    revision: str | None = None

    def folder(self) -> Path:
        if Path(self.source).is_dir():
            return Path(self.source)
        if self.source.startswith(("/", ".", "~")):
            raise InputError(f"{self.source}: no such folder. Give --teacher a model's folder, or its id on the hub.")
        hub = require("huggingface_hub", extra="hf")
        patterns = [*_FILES, *_TOKENIZER_FILES]
        try:
            return Path(
                hub.snapshot_download(
                    self.source, revision=self.revision, allow_patterns=patterns, ignore_patterns="*/*"
                )
            )
        except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
            raise InputError(
                f"{self.source} is not a folder, and the model hub did not give it ({_first_line(error)}). "
                "Check --teacher; for a gated model, set HF_TOKEN."
            ) from error

    def pinned(self) -> "TeacherFiles":
        return self if Path(self.source).is_dir() else TeacherFiles(self.source, self.folder().name)

    def paths(self) -> list[Path]:
        """Return the files that shape the model's output."""
        folder = self.folder()
        if not any(folder.glob("*.safetensors")):
            raise InputError(
                f"{self.source} has no .safetensors weights, and pickled ones are never loaded. "
                "Save the model again with save_pretrained."
            )
        return sorted({path for pattern in _FILES for path in folder.glob(pattern)})


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]


def _load(auto_class: str, folder: Path, **options: Any) -> Any:
    transformers = require("transformers", extra="hf")
    try:
        return getattr(transformers, auto_class).from_pretrained(folder, trust_remote_code=False, **options)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(
            f"{folder}: {auto_class} cannot load this ({_first_line(error)}). The teacher must be a causal language "
            "model that transformers runs without custom code, saved with its tokenizer."
        ) from error


def configure(folder: Path, dataset_tokenizer: Path, options: DistillOptions) -> tuple[D2Config, int]:
    """Check a teacher against the dataset and the settings. Return the constants, and the longest sequence."""
    model = _load("AutoConfig", folder)
    # transformers would load a masked model such as BERT as well, and let each position see the tokens after it.
    if model.is_encoder_decoder or any("MaskedLM" in name for name in model.architectures or ()):
        raise InputError(f"{folder} holds a {model.model_type} model. The teacher must be a causal language model.")
    model, tokenizer = model.get_text_config(), _load("AutoTokenizer", folder)
    _check_tokenizers(tokenizer, _load("AutoTokenizer", dataset_tokenizer), model.vocab_size)
    depth = model.num_hidden_layers
    layers = options.tap_layers or range(max(0, depth - 3), depth)
    if not all(-depth <= layer < depth for layer in layers):
        raise InputError(f"--tap-layers: the teacher's layers are 0 to {depth - 1}.")
    candidates = options.noise_token, tokenizer.pad_token_id, tokenizer.eos_token_id, 0
    noise = next(token for token in candidates if token is not None)
    if options.top_k > model.vocab_size or noise >= model.vocab_size:
        raise InputError(f"--top-k and --noise-token must fit the teacher's {model.vocab_size:,} ids.")
    config = D2Config(
        W=options.window,
        K=options.k,
        topk=options.top_k,
        tap_layers=tuple(layer % depth for layer in layers),
        hidden=model.hidden_size,
        noise_token=noise,
        vocab_size=model.vocab_size,
    )
    return config, min(options.max_length, getattr(model, "max_position_embeddings", None) or options.max_length)


def _check_tokenizers(teacher: Any, dataset: Any, embeddings: int) -> None:
    theirs, ours = teacher.get_vocab(), dataset.get_vocab()
    if theirs != ours:
        differing = sum(theirs.get(token) != number for token, number in ours.items())
        problem = f"it has {len(ours):,} tokens against {len(theirs):,}, and {differing:,} of them have other ids"
    elif teacher.encode(_PROBE, add_special_tokens=False) != dataset.encode(_PROBE, add_special_tokens=False):
        problem = "it has the same tokens, but cuts text differently"
    elif max(ours.values()) >= embeddings:
        raise InputError(f"The teacher has embeddings for only {embeddings:,} of its ids. See `resize-embeddings`.")
    else:
        return
    raise InputError(
        f"The dataset's tokenizer is not the teacher's: {problem}. Register the teacher's with `tokenmill import`, "
        "and shard the corpus with it."
    )


class TeacherOutput(NamedTuple):
    """What the teacher gave for one sequence. `taps` holds bfloat16 bits."""

    taps: Array
    top_ids: Array
    top_lp: Array
    resid: Array


def _check_device(device: str) -> None:
    torch = require("torch", extra="torch")
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f'--device: "{device}" cannot be used here ({_first_line(error)}). Try cpu.') from error


class Teacher:
    def __init__(self, folder: Path, device: str) -> None:
        _check_device(device)
        self._torch, self._device = require("torch", extra="torch"), device
        dtype = self._torch.float32 if device == "cpu" else "auto"  # half precision is slow on most CPUs
        model, loading = _load(
            "AutoModelForCausalLM", folder, use_safetensors=True, dtype=dtype, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):  # transformers would fill them with random numbers
            raise InputError(f"{folder}: the weights lack {missing[0]}. Give a whole causal language model.")
        self._model = model.to(device).eval()
        self._can_skip_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    def teach(self, sequences: Sequence[Array], gen_starts: Sequence[int], config: D2Config) -> Iterator[TeacherOutput]:
        """Run one batch. Padding goes on the right, where a causal model's earlier positions cannot see it."""
        torch, longest = self._torch, max(map(len, sequences))
        ids, attended = np.zeros((2, len(sequences), longest), np.int64)
        for row, tokens in enumerate(sequences):
            ids[row, : len(tokens)], attended[row, : len(tokens)] = tokens, 1
        options = {"logits_to_keep": longest - min(gen_starts) + 1} if self._can_skip_logits else {}
        inputs = {"input_ids": ids, "attention_mask": attended}
        try:
            with torch.no_grad():
                tensors = {name: torch.from_numpy(array).to(self._device) for name, array in inputs.items()}
                output = self._model(**tensors, **options, output_hidden_states=True, use_cache=False)
        except torch.cuda.OutOfMemoryError as error:
            raise InputError(
                f"{self._device} ran out of memory. Lower --batch-tokens, which keeps finished shards, or --max-length."
            ) from error
        skipped = longest - output.logits.shape[1]
        for row, (length, gen_start) in enumerate(zip(map(len, sequences), gen_starts, strict=True)):
            kept = slice(max(0, gen_start - config.W), length)
            # hidden_states[0] is the embeddings, and the logits at position p - 1 predict token p.
            taps = torch.cat([output.hidden_states[layer + 1][row, kept] for layer in config.tap_layers], dim=1)
            logits = output.logits[row, gen_start - 1 - skipped : length - 1 - skipped]
            parts = zip(*(self._top(rows, config.topk) for rows in logits.split(_SOFTMAX_ROWS)), strict=True)
            bits = taps.to(torch.bfloat16).view(torch.int16).cpu().numpy().view(np.uint16)
            yield TeacherOutput(bits, *(torch.cat(part).cpu().numpy() for part in parts))

    def _top(self, logits: Any, count: int) -> tuple[Any, Any, Any]:
        logp = logits.float().log_softmax(dim=1)
        top_lp, top_ids = logp.topk(count, dim=1)
        # Summing the tail keeps a small mass exact, where 1 minus the head would round it away.
        return top_ids, top_lp, logp.exp_().scatter_(1, top_ids, 0.0).sum(dim=1).clamp_(max=1)
