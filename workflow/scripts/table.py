from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.table:make_table")
