"""The table of the kinds of dataset. It names their code without importing it, so that look-ups stay light."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenmill.errors import InputError
from tokenmill.imports import load

if TYPE_CHECKING:
    from tokenmill.dataset.checking import Checker, Failure
    from tokenmill.dataset.details import DatasetDetails


@dataclass(frozen=True)
class DatasetKind:
    """A kind with a `checker` keeps documents in our own shards, each of which that checker is shown."""

    name: str
    holds: str
    checker: str | None = None
    is_text: bool = False
    folder_checks: tuple[str, ...] = ("manifest", "paths", "tokenizer")
    folder_checker: str = "tokenmill.dataset.verify:check_folder"
    describer: str | None = None  # for a kind with no sidecars to add up

    @property
    def has_documents(self) -> bool:
        return self.checker is not None

    def require_documents(self, ref: str) -> None:
        if not self.has_documents:
            raise InputError(f"{ref} holds {self.holds}. Give the dataset that it was made from.")

    def check_folder(self, folder: Path) -> "list[Failure]":
        return list(load(self.folder_checker)(folder))

    def open_checker(self, tokenizer: Path, framing: dict[str, Any]) -> "Checker":
        assert self.checker, self.name
        checker: Checker = load(self.checker)(tokenizer, framing)
        return checker

    def describe(self, folder: Path) -> "DatasetDetails":
        assert self.describer, self.name
        details: DatasetDetails = load(self.describer)(folder)
        return details


TEXT = DatasetKind("text", "text", "tokenmill.dataset.text:TextChecker", is_text=True)
CHAT = DatasetKind("chat", "conversations", "tokenmill.chat.checker:ChatChecker", is_text=True)
ACTIONS = DatasetKind("actions", "episodes", "tokenmill.actions.dataset:ActionChecker")
D2 = DatasetKind(
    "d2",
    "distillation data, which D2Blocks reads",
    folder_checks=("d2",),
    folder_checker="tokenmill.distill.checks:check_d2",
    describer="tokenmill.distill.checks:describe_d2",
)
KINDS = {kind.name: kind for kind in (TEXT, CHAT, ACTIONS, D2)}


def kind_of(details: Mapping[str, Any]) -> DatasetKind:
    """Return the kind of a dataset's version, given its details."""
    name = details.get("kind", TEXT.name)
    if name not in KINDS:
        raise InputError(f'This tokenmill knows no datasets of the kind "{name}". Upgrade it.')
    return KINDS[name]


def kind_at(manifest: Path) -> DatasetKind:
    """Return the kind whose `check_folder` fits a dataset that has no version. Those with documents share theirs."""
    return D2 if load("tokenmill.distill.checks:is_d2")(manifest) else TEXT
