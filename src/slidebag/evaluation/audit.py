"""Whether IBMIL's clusters follow the centre, as a confounder would, or merely the label."""

import numpy as np

from slidebag.evaluation.results import CellResult, RunResult, read_truth
from slidebag.files import load_about, load_arrays
from slidebag.graph.outputs import Cell, Truth


def clustered_slides(cell: Cell, run: RunResult) -> tuple[list[Truth], dict[str, np.ndarray]]:
    """The training bags behind a run's dictionary, and the dictionary's arrays."""
    assert run.scored.dictionary
    truth = {slide.key: slide for slide in read_truth(cell.training_truth)}
    return [truth[key] for key in load_about(run.scored.dictionary)["slides"]], load_arrays(run.scored.dictionary)


def audit(result: CellResult) -> dict[str, float]:
    """Adjusted mutual information of the clusters with centre and with the label's stratum, as means over runs."""
    if (
        not result.cell.runs[0].dictionary
        or len({slide.center for slide in read_truth(result.cell.training_truth)}) < 2
    ):
        return {}
    from slidebag.methods.ibmil.dictionary import agreement

    values = []
    for run in result.runs:
        slides, arrays = clustered_slides(result.cell, run)
        groupings = [slide.center for slide in slides], [slide.stratum for slide in slides]
        values.append([agreement(arrays["members"], groups) for groups in groupings])
    return (
        dict(zip(("cluster_center_ami", "cluster_label_ami"), np.mean(values, axis=0), strict=True)) if values else {}
    )
