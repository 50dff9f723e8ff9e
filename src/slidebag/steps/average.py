import numpy as np

from slidebag.evaluation.familiarity import mean_feature
from slidebag.features.hdf5 import read_features
from slidebag.files import save_arrays
from slidebag.steps.lineage import current, diverged, lineage
from slidebag.steps.widths import require_width
from slidebag.store.manifests import read_manifest
from slidebag.store.tasks import ProfileTask


def average_slides(task: ProfileTask) -> None:
    for spec in task.profiles:
        slides, runs = read_manifest(spec.slides), [run.path for run in spec.features.runs]
        paths = list(map(spec.features.path, slides))
        if current(spec.path, parents := lineage([*runs, *paths])):
            continue
        means = [] if diverged(*runs) else [mean_feature(read_features(path)) for path in paths]
        for path, mean in zip(paths, means, strict=False):
            require_width(path, len(mean), len(means[0]))
        save_arrays(spec.path, {"means": np.array(means)}, {"slides": slides, "parents": parents})
