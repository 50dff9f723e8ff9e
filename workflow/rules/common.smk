from slidebag.plan.resources import gpu_driver_installed
from slidebag.plan.workflow import Workflow

# Without a config of the user's, this plans the demo.
plan = Workflow(workflow.configfiles, workflow.config_settings.config, submitting=workflow.is_main_process)


def gpus(wildcards):
    """A machine without a GPU asks for none, so that `--resources=gpu=1` does not make its jobs queue."""
    allowed = workflow.global_resources.get("gpu").value != 0 and plan.can_use_gpu(wildcards)
    return int(allowed and (workflow.non_local_exec or workflow.remote_exec or gpu_driver_installed()))


def forced(rule, path):
    """By the user. The DAG's own list also has the jobs that a kill interrupted, whose finished work must stay."""
    asked = workflow.dag_settings
    named = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
    return asked.forceall or not {rule, path}.isdisjoint(map(str, named))


wildcard_constraints:
    job="[^/]+",
    name="[^/]+",


onstart:
    plan.on_start([str(path) for job in workflow.dag.needrun_jobs() for path in job.output], forced)


onerror:
    plan.on_error()
