from slidebag.steps.runner import run_order

run_order(snakemake.params.step, snakemake.params.order, list(snakemake.output), snakemake.log[0])
