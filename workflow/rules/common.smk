from slidebag.concurrency import allocated_cores
from slidebag.graph.resources import gpu_granted, gpu_present
from slidebag.workflow.rules import Planner


def has_gpu():
    """A machine without a GPU asks for none, so that `--resources=gpu=1` does not make its jobs queue."""
    if workflow.remote_exec:
        return gpu_granted()
    return workflow.global_resources.get("gpu").value != 0 and (workflow.non_local_exec or gpu_present())


# Without a config of the user's, this plans the demo.
plan = Planner(workflow.configfiles, workflow.config_settings.config, workflow.is_main_process, has_gpu)


def forced(rule, path):
    """By the user. The DAG's own list also has the jobs that a kill interrupted, whose finished work must stay."""
    asked = workflow.dag_settings
    named = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
    return asked.forceall or not {rule, path}.isdisjoint(map(str, named))


def lift_rate_limit():
    """Under one, each finished job makes Snakemake plan once more every second, which soon fills a core.

    Its default of 100 jobs a second is never reached. A stricter one stays.
    """
    if (rate := workflow.scheduling_settings.max_jobs_per_timespan) and rate.max_jobs >= 100 * rate.timespan:
        workflow.scheduler.job_rate_limiter = None


def outputs(jobs):
    return [str(path) for job in jobs for path in job.output]


# On one machine, more jobs than cores would only slow each other.
if workflow.nodes is None and (workflow.resource_settings.cores or 0) > allocated_cores():
    workflow.register_resource("_cores", allocated_cores())


wildcard_constraints:
    step="[a-z_]+",
    job="[^/]+",
    name="[^/]+",


onstart:
    lift_rate_limit()
    warm = workflow.local_exec and not workflow.deployment_settings.deployment_method
    plan.on_start(outputs(workflow.dag.needrun_jobs()), outputs(workflow.dag.jobs), forced, warm)


onsuccess:
    plan.release()


onerror:
    plan.on_error()
