from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.encode:encode")
