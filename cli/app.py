"""The entry point: the table of commands, and the exit status.

A command is imported only when it is called, so look-ups load neither Prefect nor torch.
"""

import gc
import sys
import traceback
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from tokenmill import __version__
from tokenmill.cli.help import OWN, group
from tokenmill.cli.output import complain, print_json, say
from tokenmill.cli.streams import lost_output
from tokenmill.failures import BUG, explain
from tokenmill.flows.catalog import FLOWS
from tokenmill.io.locations import redact
from tokenmill.progress import noticing

# Commands other than flows: name -> (function in tokenmill.cli, summary). One may return an exit status.
COMMANDS = {
    "inspect": ("inspecting:inspect", "Look at a sample of a corpus, and get a build command that fits it."),
    "encode": ("codec:encode", "Turn the text on stdin into a JSON list of ids."),
    "decode": ("codec:decode", "Turn the JSON list of ids on stdin into text."),
    "vocab": ("vocab:vocab", "List and search a tokenizer's tokens, and count them in a dataset."),
    "ls": ("registry.browse:ls", "List versions."),
    "show": ("registry.browse:show", "Show a version's folder, details and checks."),
    "runs": ("registry.browse:runs", "List runs, or show one."),
    "lineage": ("registry.lineage:lineage", "Show what a version was made from, and what was made from it."),
    "diff": ("registry.diff:diff", "Show how two versions differ."),
    "find": ("registry.takedown:find", "Find what holds a file, an input or a document."),
    "purge": ("registry.takedown:purge", "Delete given documents, and keep them out of later runs."),
    "takedowns": ("registry.takedown:takedowns", "List what is kept out of every run, or lift a takedown."),
    "query": ("registry.query:query", "Run read-only SQL over the registry's views."),
    "audit": ("registry.upkeep:audit", "Check the store against the registry, and that against its history."),
    "alias": ("registry.upkeep:alias", "Point an alias such as prod at a version."),
    "rm": ("registry.upkeep:rm", "Remove versions."),
    "gc": ("registry.upkeep:gc", "Delete stored files that nothing needs."),
    "push": ("registry.transfer:push", "Copy versions to another registry or a bundle file."),
    "pull": ("registry.transfer:pull", "Copy versions from another registry or a bundle file."),
    "record-model": ("registry.models:record_model", "Register a checkpoint's hashes, and what it was trained on."),
    "card": ("card:card", "Print what went into a version, as Markdown or Croissant."),
    "sign": ("signing:sign", "Sign a version's files with a local key."),
    "serve": ("serve:serve", "Run the Prefect server, its UI, the deployments and their schedules."),
    "peek": ("peek:peek", "Print documents token by token, with their masks and their origin."),
    "resize-embeddings": ("resize:resize_embeddings", "Fit a checkpoint to a grown tokenizer."),
    "demo": ("demo:demo", "Build a tokenizer and shards from Python's own library."),
    "dropped": ("dropped:dropped", "List the documents that were cleaned out of a dataset."),
}

_MAKING, _OTHER = "Flows: each run is recorded", "Other commands"
_PROOF = ("record-model", "card", "sign")


def _group_of(name: str, target: str) -> str:
    return "Models and proof" if name in _PROOF else "Registry" if target.startswith("registry.") else _OTHER


def make_app(words: Sequence[str]) -> App:
    app = App(
        name="tokenmill",
        help="From a folder of text to a tokenizer and verified training shards, reproducibly.",
        version=__version__,
        help_format="plaintext",
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for name, (target, summary) in COMMANDS.items():
        app.command(f"tokenmill.cli.{target}", name=name, help=summary, group=_group_of(name, target))
    for name, entry in FLOWS.items():
        if name in COMMANDS:  # a flow only for the sake of schedules
            continue
        *parents, last = name.split()
        parent = app
        for word in parents:
            if word not in parent:
                parent.command(App(name=word, help=f"Tokenizers and datasets for {word}.", group=_MAKING))
            parent = parent[word]
        command = App(name=last, help=entry.summary, group=_MAKING, version_flags=(), group_parameters=group(OWN))
        if name.split() == list(words[: len(parents) + 1]):
            from tokenmill.cli.making import flow_command

            command.default(flow_command(name))
        parent.command(command)
    return app


def run(words: Sequence[str]) -> int:
    """Run one command, and return its exit status: 0 done, 1 a check failed, 2 it could not be done, 3 a bug."""
    words = _command_first(words)
    try:
        with noticing(lambda text: say(text, style="yellow", stderr=True)):
            status = make_app(words)(words, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        return _fail(words, f"{error} See --help.", 2)
    except KeyboardInterrupt:
        say("Interrupted. Run the command again to continue from the finished steps.", stderr=True)
        return 130
    except Exception as error:
        failure = explain(error)
        if failure.status == BUG:
            say(redact(traceback.format_exc()), stderr=True)
        return _fail(words, *failure)
    return status if isinstance(status, int) else 0


def _command_first(words: Sequence[str]) -> list[str]:
    """Let the flags that all commands take stand before the command too."""
    start = 0
    while start < len(words) and words[start].partition("=")[0] in ("--home", "--json"):
        start += 2 if words[start] == "--home" else 1
    return [*words[start:], *words[:start]]


def _fail(words: Sequence[str], message: str, status: int) -> int:
    complain(message)
    if "--json" in words:
        print_json({"error": redact(message)})
    return status


def main() -> None:
    gc.set_threshold(50_000)  # the default walks all of Prefect again and again while many inputs are listed
    status = run(sys.argv[1:])
    if error := lost_output():
        complain(f"stdout could not be written ({error.strerror}), so the output is incomplete. Send it elsewhere.")
        status = status or 2
    gc.freeze()  # or the interpreter, as it exits, searches every library for garbage, which takes half a second
    sys.exit(status)
