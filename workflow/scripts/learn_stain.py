from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.learn_stain:learn_stain")
