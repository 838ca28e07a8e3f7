"""Telling a run with `--sources` which of its domains that leaves out."""

from tokenmill.corpus.passed_over import name_some
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import DatasetResult, FlowResult, TokenizerResult
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.proof.sources import ProvenanceOptions
from tokenmill.storage.records import is_corpus


def warn_of_unstated_domains(run: RunContext, settings: FlowSettings, result: FlowResult) -> None:
    """One file may serve many runs, so a domain that only the file has is named just as a likely slip."""
    if not isinstance(settings, ProvenanceOptions) or not isinstance(stated := settings.sources, dict):
        return
    if isinstance(result, DatasetResult) and result.dataset:
        domains = set(result.dataset.details.domains or ())
    elif isinstance(result, TokenizerResult) and result.sample:
        domains = set(result.sample.domains)
    else:
        domains = {file.domain for file in run.registry.inputs(run.recorder.id) if is_corpus(file)}
    if unstated := sorted(domains - stated.keys()):
        unused = sorted(stated.keys() - domains)
        run.warn(
            f'--sources has no table for {name_some(unstated)}, so a card gives the licence there as "not stated".'
            + (f" Its tables for {name_some(unused)} name no domain of this run." if unused else "")
        )
