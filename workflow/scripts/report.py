from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.report:make_report")
