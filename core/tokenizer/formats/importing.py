"""From someone else's tokenizer to a folder of ours, which has been checked to give the same ids."""

import shutil
from dataclasses import replace
from pathlib import Path

from tokenmill.errors import CheckError, InputError, TokenmillError
from tokenmill.tokenizer.agreement import check_tokenizer, differences_from, probe_texts
from tokenmill.tokenizer.details import Agreement, TokenizerDetails
from tokenmill.tokenizer.engine import Engine, open_engine
from tokenmill.tokenizer.formats.names import RECORD_FILES
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.formats.sources import read_source
from tokenmill.tokenizer.options import ImportOptions


def import_tokenizer(path: Path, folder: Path, options: ImportOptions) -> TokenizerDetails:
    """Write the folder, and return the tokenizer's details."""
    source = read_source(path, options)
    try:
        save_tokenizer(source.model, folder)
    except TokenmillError:
        raise
    except (ValueError, TypeError) as error:  # NaN, half characters and deep nesting are read, but not written
        raise InputError(f"{path}: one of its settings cannot be saved ({error}). Correct it.") from error
    origin = path if path.is_dir() else path.parent
    for name in RECORD_FILES if source.format == "tokenmill" else ():
        if (origin / name).is_file():
            shutil.copyfile(origin / name, folder / name)
    engine = open_engine(folder)
    texts = probe_texts(engine)
    if source.original and (differences := differences_from(source.format, source.original, engine, texts)[0]):
        raise InputError(f"{path}: this tokenizer cannot be imported faithfully. {differences[0]}")
    try:
        details = check_tokenizer(folder, texts)
    except CheckError as error:
        raise CheckError(f"{path}: this tokenizer cannot be imported faithfully. {error}") from error
    return as_it_runs(replace(details, format=source.format), folder)


def as_it_runs(details: TokenizerDetails, folder: Path) -> TokenizerDetails:
    """Add what this release makes of a tokenizer, which an earlier one may have imported."""
    engine = open_engine(folder)
    return replace(
        details,
        lossless=engine.lossless,
        encoder=engine.encoder,
        encoder_reason=engine.library_reason,
        warnings=_warnings(engine, details.agreement),
    )


def _warnings(engine: Engine, agreement: Agreement | None) -> list[str]:
    warnings = [engine.slow_warning] if engine.slow_warning else []
    if not engine.lossless:
        warnings.append("This tokenizer is lossy: some text does not decode to what was encoded.")
    if engine.eos_id is None:
        warnings.append("This tokenizer names no EOS token. Import it with --eos-token, or shard with --no-eos.")
    if agreement and (differing := agreement.hf_differs):
        warnings.append(
            f"Its tokenizer.json is only an approximation: it gives other ids than sentencepiece for {differing} of "
            f"{agreement.texts} test texts. tokenmill follows spm.model."
        )
    return warnings
