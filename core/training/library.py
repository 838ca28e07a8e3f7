"""Training through the sentencepiece library.

It runs in a child process, since it cannot be interrupted and ends its process on some inputs. Only the pieces and
scores are taken from its model, so our layout of ids applies and no path ends up in the file.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill import progress
from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.tokenizer.model import SPACE_MARK, Model
from tokenmill.training.alphabet import Alphabet
from tokenmill.training.native import ranked_bpe, ranked_unigram
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import MAX_PIECE_CHARACTERS, WordRules
from tokenmill.training.unigram import reachable_scores

_THREADS = 8  # fixed, because the library's unigram sums depend on it
_MAX_SENTENCE_CHARACTERS = 8192  # its BPE numbers positions in 16 bits, and its unigram is quadratic in a run's length
_UNLEARNABLE = ("\0", SPACE_MARK, "▅")  # it would skip a whole sentence for the last of these


def library_settings(options: TrainOptions, vocab_size: int) -> dict[str, Any]:
    """Return the trainer's arguments for text that is normalised already."""
    return {
        "model_type": options.model_type,
        "vocab_size": options.room(vocab_size) + 1,  # its unknown piece
        "hard_vocab_limit": False,
        "bos_id": -1,
        "eos_id": -1,
        "unk_piece": "<|unk|>",
        "character_coverage": options.character_coverage,
        "split_by_whitespace": options.split_by_whitespace,
        "split_digits": options.split_digits,
        "max_sentencepiece_length": MAX_PIECE_CHARACTERS,
        "max_sentence_length": 4 * _MAX_SENTENCE_CHARACTERS,
        "normalization_rule_name": "identity",
        "add_dummy_prefix": False,
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "shuffle_input_sentence": False,
        "num_threads": _THREADS,
        "minloglevel": 2,
    }


def train_with_library(parts: Iterable[Ragged], options: TrainOptions, vocab_size: int) -> tuple[Model, list[str]]:
    """Return a model of at most `vocab_size` ids, trained on batches of passages, and warnings."""
    rules = WordRules.of(options)
    rules = replace(rules, symbols=(*rules.symbols, *options.extras.named, *_UNLEARNABLE))
    settings = library_settings(options, vocab_size)
    batches = filter(None, (_sentences(rules.prepare(part)) for part in parts))
    first = next(batches, None)
    learned = _run_child(settings, chain([first], batches)) if first else []
    scores = {piece.replace(SPACE_MARK, " "): score for piece, score in learned}
    if " " not in scores and " " not in options.user_symbols:  # as bytes, a space would decode to U+2581
        lowest = min(scores.values(), default=0.0) - 1
        if len(scores) == settings["vocab_size"] - 1:
            del scores[max(scores, key=lambda piece: (len(piece) > 1, -scores[piece]))]
        scores[" "] = lowest
    pieces = list(scores)
    if options.model_type == "bpe":
        return ranked_bpe(options, pieces), []
    spelled = Alphabet(sorted(set("".join(pieces)))).spell_whole(pieces)
    return ranked_unigram(options, pieces, reachable_scores(spelled, np.array(list(scores.values())))), []


def _sentences(passages: Ragged) -> list[str]:
    step = _MAX_SENTENCE_CHARACTERS
    return [text[start : start + step] for text in passages.strings() for start in range(0, len(text), step)]


def _run_child(settings: dict[str, Any], batches: Iterable[list[str]]) -> Any:
    command = [sys.executable, "-P", str(Path(__file__).with_name("library_child.py"))]
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=errors)
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError):  # it has failed, and says why below
                child.stdin.write(json.dumps(settings).encode() + b"\n")
                for batch in batches:
                    progress.check_cancelled()
                    child.stdin.write(json.dumps(batch, ensure_ascii=False).encode() + b"\n")
                child.stdin.write(b"null\n")
                child.stdin.flush()
            while child.returncode is None:
                progress.check_cancelled()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.2)
        finally:
            child.kill()
            child.wait()
            with suppress(BrokenPipeError):
                child.stdin.close()
        if child.returncode:
            errors.seek(0)
            lines = errors.read().decode(errors="replace").strip().splitlines()
            raise _failure(lines[-1] if lines else f"exit status {child.returncode}; it may have run out of memory")
        out.seek(0)
        return json.load(out)


def _failure(reason: str) -> InputError:
    if "smaller than required_chars" in reason:
        return InputError(
            "The vocabulary has no room for the characters that --character-coverage asks for. "
            "Raise --vocab-size, or lower the coverage."
        )
    return InputError(f"sentencepiece could not train on this sample ({reason}). Try --trainer native.")
