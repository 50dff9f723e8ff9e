from threadpoolctl import threadpool_limits

from slidebag.files import load_arrays, save_arrays
from slidebag.methods.ibmil.dictionary import cluster
from slidebag.steps.lineage import current, diverged, lineage
from slidebag.store.manifests import read_manifest
from slidebag.store.tasks import DictionaryTask


def build_dictionaries(task: DictionaryTask) -> None:
    for spec in task.dictionaries:
        parents = lineage([spec.run.path])
        if current(spec.path, parents) or diverged(spec.run.path):
            continue
        embeddings = load_arrays(spec.run.path, "embeddings")[""]
        with threadpool_limits(1):  # the order of K-means' sums, and so its result, depends on the thread count
            entries, members = cluster(embeddings, spec.clusters, spec.run.seed)
        slides = [bag for bag, _ in read_manifest(spec.run.split)["train"]]
        arrays = {"entries": entries, "members": members, "embeddings": embeddings}
        save_arrays(spec.path, arrays, {"slides": slides, "parents": parents})
