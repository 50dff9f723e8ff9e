"""Joining the jobs that would each decode the same slides."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from slidebag.graph.graph import Graph
from slidebag.graph.jobs import Job, merged
from slidebag.graph.resources import ENCODING
from slidebag.store.passes import in_passes
from slidebag.store.tasks import FeatureTask


def join_passes(graph: Graph, outputs: Iterable[Job]) -> None:
    """Jobs join if just the same outputs need them, so that asking for one output still builds nothing else.

    They must also have equally many encodings before them, so that neither waits for the other.
    """
    outputs, jobs = list(outputs), list(graph.jobs.values())
    needed_by = defaultdict(int, {job: 1 << number for number, job in enumerate(outputs)})  # a bit for each output
    for job in reversed([*jobs, *outputs]):
        for parent in job.parents:
            needed_by[parent] |= needed_by[job]
    depth: dict[Job, int] = {}
    groups: dict[tuple, dict[str, Job]] = defaultdict(dict)
    for job in jobs:
        depth[job] = max((depth[parent] for parent in job.parents), default=0) + (job.step in ENCODING)
        if job.step in ENCODING and isinstance(job.task, FeatureTask):
            groups[job.step, job.task.slides, needed_by[job], depth[job]][job.task.features.key] = job
    standing_in: dict[Job, Job] = {}
    for group in groups.values():
        tasks = (job.task for _, job in sorted(group.items()))
        for specs in in_passes(task.features for task in tasks if isinstance(task, FeatureTask)):
            if len(specs) > 1:
                parts = [group[spec.key] for spec in specs]
                task = parts[0].task.but(alongside=tuple(specs[1:]))
                load = replace(parts[0].load, encodings=tuple(specs))
                name = f"{parts[0].name.rpartition('-')[0]}-and-{len(specs) - 1}-more-{task.key}"
                joined = Job(parts[0].step, name, task, merged(part.inputs for part in parts), load)
                standing_in |= dict.fromkeys(parts, joined)
    # By depth, a joined job comes after all that any of its parts waited for.
    kept = dict.fromkeys(
        standing_in.get(job, job) for job in sorted(jobs, key=lambda job: (depth[job], job.step not in ENCODING))
    )
    for job in [*kept, *outputs]:
        for name, parents in job.inputs.items():
            job.inputs[name] = list(dict.fromkeys(standing_in.get(each, each) for each in parents))
    graph.jobs = {(job.step, job.name): job for job in kept}
