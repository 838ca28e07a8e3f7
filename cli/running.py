"""The `run` command. It refuses a wrong file, and makes a dry run, before any server starts."""

from pathlib import Path

from tokenmill.cli.bars import progress_bars
from tokenmill.cli.making import print_result, run_flow
from tokenmill.flows.pipeline.file import read_pipeline
from tokenmill.flows.pipeline.paths import check_paths
from tokenmill.flows.settings.running import PipelineSettings


def run_pipeline(settings: PipelineSettings, json: bool) -> int:
    settings = settings.resolved()
    if not settings.dry_run:
        pipeline = read_pipeline(Path(settings.pipeline))
        check_paths(pipeline, [step for step in pipeline.steps if step.key in settings.only or not settings.only])
        return run_flow("run", settings, json=json, subflows=[step.flow for step in pipeline.steps])
    from tokenmill.cli.registry.common import open_registry  # only here, or the server would start later
    from tokenmill.flows.pipeline.forecast import dry_run

    with open_registry(settings.home) as registry, progress_bars():
        result = dry_run(registry, settings)
    return print_result(result, json=json)
