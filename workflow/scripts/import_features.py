from slidebag.steps.import_features import import_shard
from slidebag.store.tasks import FeatureTask
from slidebag.workflow.running import running

with running(snakemake, FeatureTask) as task:
    import_shard(task)
