from slidebag.cohorts.roster import SynthesizeTask
from slidebag.steps.synthesize import synthesize
from slidebag.workflow.running import running

with running(snakemake, SynthesizeTask) as task:
    synthesize(task)
