from slidebag.steps.runner import run_order

kind = snakemake.params.step
run_order(kind, snakemake.wildcards.get("name", kind), snakemake.params.order, list(snakemake.input), snakemake.log[0])
