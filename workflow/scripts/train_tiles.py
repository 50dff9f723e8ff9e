from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.train_tiles:train_tiles")
