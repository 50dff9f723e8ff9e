from slidebag.plan.resources import gpu_driver_installed
from slidebag.plan.workflow import Workflow

# Without a config of the user's, this plans the demo.
plan = Workflow(config, ", ".join(map(str, workflow.configfiles)) or "config", submitting=workflow.is_main_process)


def gpus(wildcards):
    """A machine without a GPU asks for none, so that `--resources=gpu=1` does not make its jobs queue."""
    allowed = workflow.global_resources.get("gpu").value != 0 and plan.can_use_gpu(wildcards)
    return int(allowed and (workflow.non_local_exec or workflow.remote_exec or gpu_driver_installed()))


wildcard_constraints:
    job="[^/]+",
    name="[^/]+",


onstart:
    plan.on_start()


onerror:
    plan.on_error()
