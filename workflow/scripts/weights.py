from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.weights:store_weights")
