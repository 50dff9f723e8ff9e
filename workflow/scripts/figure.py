from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.figure:make_figure")
