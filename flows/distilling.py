"""The `distill` flow."""

from tokenmill.distill.options import DistillOptions
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.distilling import DistillSettings
from tokenmill.tasks.d2 import publish_d2
from tokenmill.tasks.distilling import plan_shards, prepare_course, run_teacher
from tokenmill.tasks.run import Run, summarize


@recorded_flow("distill")
def distill(run: Run, settings: DistillSettings) -> Result:
    """Store a teacher's hidden states and log-probabilities for a dataset, as D2 shards."""
    source = run.use(settings.dataset, "dataset")
    course = prepare_course(run, source, settings.teacher, DistillOptions.of(settings))
    plan = plan_shards(run, source, course)
    if plan.truncated:
        run.warn(f"{plan.truncated:,} documents were cut to their first {course.options.max_length:,} tokens.")
    whole, shards = run_teacher(run, source, course, plan)
    reused = sum(shard.reused for shard in shards)
    details = {"tokenizer": source.details["tokenizer"], "teacher": course.teacher_digest, "shards": len(shards)}
    return {
        "source": summarize(source),
        "dataset": publish_d2(run, whole, settings.name, reused=reused == len(shards), **details),
        "disk_bytes": sum(job.size for job in plan.jobs),
        "shards": {"total": len(shards), "reused": reused},
        "dropped": dict(plan.dropped),
        "truncated": plan.truncated,
    }
