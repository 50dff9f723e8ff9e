from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.dictionary:build_dictionaries")
