from threadpoolctl import threadpool_limits

from slidebag.files import load_arrays, save_arrays
from slidebag.ibmil.dictionary import cluster
from slidebag.plan.tasks import DictionaryTask, read_manifest
from slidebag.steps.lineage import current, diverged, lineage
from slidebag.steps.runner import Allocation


def run(task: DictionaryTask, allocation: Allocation) -> None:
    for spec in task.dictionaries:
        parents = lineage([spec.run.path])
        if current(spec.path, parents) or diverged(spec.run.path):
            continue
        embeddings = load_arrays(spec.run.path, "embeddings")[""]
        with threadpool_limits(1):  # the order of K-means' sums, and so its result, depends on the thread count
            entries, members = cluster(embeddings, spec.clusters, spec.run.seed)
        slides = [key for key, _ in read_manifest(spec.run.split)["train"]]
        arrays = {"entries": entries, "members": members, "embeddings": embeddings}
        save_arrays(spec.path, arrays, {"slides": slides, "parents": parents})
