from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.train:train")
