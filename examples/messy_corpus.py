"""Write the tutorial's corpus: text that comes with Python, in four formats, with the faults of a real collection.

python examples/messy_corpus.py raw
"""

import argparse
import csv
import gzip
import json
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa
import pyarrow.parquet

MODULES = ("argparse", "bisect", "calendar", "csv", "difflib", "fractions", "gzip", "heapq", "pprint", "queue")
PROFILE = (
    "Jo Example has taught programming at the evening school for nine years. She lives above the bakery in Mill Lane "
    "with two cats, and answers questions about the course at jo@example.org on most days of the week."
)


def pieces(text: str, size: int = 600) -> list[str]:
    """Cut a text at blank lines into documents of at least `size` characters."""
    documents = [""]
    for paragraph in text.split("\n\n"):
        documents[-1] += paragraph + "\n\n"
        if len(documents[-1]) >= size:
            documents.append("")
    return documents[:-1]


def as_lines(texts: list[str]) -> str:
    return "".join(json.dumps({"text": text}) + "\n" for text in texts)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a small, messy corpus.")
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists already. Name a new folder.")
    prose, code = folder / "prose", folder / "code"
    prose.mkdir(parents=True)
    code.mkdir()

    pages = list(dict.fromkeys(piece for name in sorted(topics) for piece in pieces(topics[name])))
    first, second = pages[::2], pages[1::2]
    cut_short, no_text = '{"text": "The download stopped he\n', '{"title": "A page with no text"}\n'
    junk = ["Home", "Log in", "404 Not Found"]
    (prose / "pages.jsonl").write_text(as_lines(first[:2]) + cut_short + no_text + as_lines([*junk, *first[2:]]))
    copies = [*first[:20], *(f"{page}Copied by a mirror." for page in first[20:40])]
    (prose / "mirror.jsonl.gz").write_bytes(gzip.compress(as_lines([*copies, *second]).encode(), mtime=0))
    with (prose / "people.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), ("profile-1", PROFILE)])
    (prose / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n")

    library = Path(sysconfig.get_path("stdlib"))
    sources = [piece for name in MODULES for piece in pieces((library / f"{name}.py").read_text("utf-8"))]
    pyarrow.parquet.write_table(pa.table({"content": sources}), code / "library.parquet")
    print(f"Wrote {folder}.")


if __name__ == "__main__":
    main()
