from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.average:average_slides")
