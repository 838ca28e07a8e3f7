"""The `compare` flow."""

from pathlib import Path

from tokenmill.errors import InputError
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.comparing import CompareSettings
from tokenmill.tasks.comparing import compare_tokenizers
from tokenmill.tasks.reading import scan_corpus
from tokenmill.tasks.run import Run


@recorded_flow("compare")
def compare(run: Run, settings: CompareSettings) -> Result:
    """Measure tokenizers on the same held-out text, by domain and by script."""
    page = Path(settings.html) if settings.html else None
    if page and page.exists() and (page.is_dir() or page.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{page} exists, and is not a page. Give --html a file name such as compare.html.")
    versions = {version.ref: version for version in (run.use(ref, "tokenizer") for ref in settings.tokenizers)}
    corpus = scan_corpus(run, settings.on)
    return compare_tokenizers(run, list(versions.values()), corpus, settings, page) | {"html": settings.html}
