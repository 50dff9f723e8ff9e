from slidebag.steps.runner import Allocation, run_task

allocation = Allocation(snakemake.threads, bool(snakemake.resources.get("gpu")), snakemake.resources.get("mem_mb"))
run_task(
    snakemake.rule, snakemake.params.task, list(snakemake.input), snakemake.output[0], snakemake.log[0], allocation
)
