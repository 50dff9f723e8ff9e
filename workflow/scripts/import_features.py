from slidebag.workflow.workers import perform

perform(snakemake, "slidebag.steps.import_features:import_shard")
