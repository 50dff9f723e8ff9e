from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.encode:encode")  # the features' spec names the corruption
