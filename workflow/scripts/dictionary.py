from slidebag.steps.dictionary import build_dictionaries
from slidebag.store.tasks import DictionaryTask
from slidebag.workflow.running import running

with running(snakemake, DictionaryTask) as task:
    build_dictionaries(task)
