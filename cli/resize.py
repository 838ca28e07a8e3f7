"""`tokenmill resize-embeddings`: fit a checkpoint to a grown tokenizer."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tokenmill.cli.output import Home, Json, print_json, print_table, say, warn
from tokenmill.commas import split_all
from tokenmill.growth.foreign import inner_model
from tokenmill.growth.model_folder import resize_checkpoint
from tokenmill.growth.old_pieces import old_pieces
from tokenmill.json_records import to_json
from tokenmill.storage.registry import Registry
from tokenmill.tokenizer.formats.export import replaced_pipeline
from tokenmill.tokenizer.formats.save import read_folder


def resize_embeddings(
    weights: Path,
    /,
    *,
    parent: Annotated[str, Parameter(name="--from")],
    child: Annotated[str, Parameter(name="--to")],
    out: Path,
    tensor: Annotated[list[str] | None, Parameter(consume_multiple=True, negative_iterable=(), json_list=False)] = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Give a checkpoint's embedding and output tensors a row for each new token: the mean of its old pieces' rows.

    Args:
        weights: A safetensors file, or a Hugging Face model folder.
        parent: The tokenizer that the checkpoint was trained with.
        child: A tokenizer that was grown from it.
        out: The file to write; for a model folder, a new folder.
        tensor: The tensors that have a row for each id. By default they are found by their names and sizes.
    """
    with Registry.open(home) as registry:
        versions = [registry.get(ref, "tokenizer") for ref in (parent, child)]
        folders = [registry.store.folder(version.artifact) for version in versions]
    old, new = (inner_model(read_folder(folder)) for folder in folders)
    pieces = old_pieces(old, new)
    result = resize_checkpoint(
        weights, out.absolute(), old.vocab_size, pieces, named=split_all(tensor), tokenizer=folders[1]
    )
    warnings = replaced_pipeline(out, folders[1])
    for warning in warnings:
        warn(warning)
    if json:
        print_json({"from": versions[0].ref, "to": versions[1].ref, **to_json(result), "warnings": warnings})
        return
    say(f"Wrote {result.path} for {versions[1].ref}: {result.added:,} new tokens", style="bold")
    print_table(("Tensor", "Before", "After"), [(name, s.before, s.after) for name, s in result.tensors.items()])
    if not weights.is_dir():
        say(f"Next: set vocab_size to {result.vocab_size} in the model's config.json.", style="dim")
