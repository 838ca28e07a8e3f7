"""Prefect flows: the order of steps, and how Prefect is run.

Each flow of the catalog is here under its function's name, beside its settings class:

    from tokenmill.flows import BuildSettings, build
    build(BuildSettings(corpus=["corpus/"], name="web"))
"""

import os
from typing import TYPE_CHECKING

from tokenmill.flows.catalog import FLOWS as _FLOWS
from tokenmill.imports import lazy_attributes

if TYPE_CHECKING:
    from tokenmill.flows.actions import actions_shard as actions_shard
    from tokenmill.flows.actions import actions_train as actions_train
    from tokenmill.flows.auditing import audit as audit
    from tokenmill.flows.building import build as build
    from tokenmill.flows.comparing import compare as compare
    from tokenmill.flows.contributing import contribute as contribute
    from tokenmill.flows.distilling import distill as distill
    from tokenmill.flows.exporting import export as export
    from tokenmill.flows.growing import grow as grow
    from tokenmill.flows.importing import import_artifact as import_artifact
    from tokenmill.flows.mixing import mix as mix
    from tokenmill.flows.reproducing import reproduce as reproduce
    from tokenmill.flows.running import run_pipeline as run_pipeline
    from tokenmill.flows.settings.actions import ActionShardSettings as ActionShardSettings
    from tokenmill.flows.settings.actions import ActionTrainSettings as ActionTrainSettings
    from tokenmill.flows.settings.auditing import AuditSettings as AuditSettings
    from tokenmill.flows.settings.building import BuildSettings as BuildSettings
    from tokenmill.flows.settings.comparing import CompareSettings as CompareSettings
    from tokenmill.flows.settings.contributing import ContributeSettings as ContributeSettings
    from tokenmill.flows.settings.distilling import DistillSettings as DistillSettings
    from tokenmill.flows.settings.exporting import ExportSettings as ExportSettings
    from tokenmill.flows.settings.growing import GrowSettings as GrowSettings
    from tokenmill.flows.settings.importing import ImportSettings as ImportSettings
    from tokenmill.flows.settings.mixing import MixSettings as MixSettings
    from tokenmill.flows.settings.reproducing import ReproduceSettings as ReproduceSettings
    from tokenmill.flows.settings.running import PipelineSettings as PipelineSettings
    from tokenmill.flows.settings.sharding import ShardSettings as ShardSettings
    from tokenmill.flows.settings.training import TrainSettings as TrainSettings
    from tokenmill.flows.settings.verifying import VerifySettings as VerifySettings
    from tokenmill.flows.sharding import shard as shard
    from tokenmill.flows.training import train as train
    from tokenmill.flows.verifying import verify as verify

os.environ.setdefault("DO_NOT_TRACK", "1")  # Prefect reads it when it is imported

_HOMES = {
    **{entry.function: f"{__name__}.{entry.module}" for entry in _FLOWS.values()},
    **{entry.settings: f"{__name__}.settings.{entry.module}" for entry in _FLOWS.values()},
}

__all__ = sorted(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)
