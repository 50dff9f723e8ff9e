# From raw slides to tables and figures.
#
# The planner expands the config into jobs, each named by the hash of what it computes. A job writes to results/store/
# and declares only a receipt, so finished slides and runs outlive a failure. An input is the receipts of other jobs.

from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/stored.smk"
include: "workflow/rules/features.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/outputs.smk"


rule all:
    default_target: True
    input:
        plan.everything,
