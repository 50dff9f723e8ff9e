# From raw slides to tables and figures.
#
# The planner (slidebag.plan) expands the config into jobs, each named by the hash of what it computes. A job writes
# to results/store/ and declares only a receipt, so finished slides and runs outlive a failure.

from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/slides.smk"
include: "workflow/rules/features.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/vib.smk"
include: "workflow/rules/ibmil.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/paper.smk"


rule all:
    default_target: True
    input:
        plan.everything,
