from slidebag.steps.runner import run_order

run_order(snakemake.rule, snakemake.input[0], list(snakemake.output), snakemake.log[0])
