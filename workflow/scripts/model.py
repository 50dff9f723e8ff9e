from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.model:make_model")
