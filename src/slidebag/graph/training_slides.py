"""A fold's training slides, as a method sees them."""

from functools import cache

from slidebag.cohorts.cohort import Cohort
from slidebag.cohorts.given_splits import Fold
from slidebag.errors import SlidebagError, listing
from slidebag.graph.graph import Graph


class TrainingSlides:
    def __init__(self, graph: Graph, cohort: Cohort, fold: Fold) -> None:
        self.name, self.slides, self.target = fold.name, len(cohort.bags(fold.train)), cohort.target
        self._graph, self._cohort, self._samples = graph, cohort, fold.train
        self.outlines = cache(self._outlines)  # every seed asks

    def _outlines(self, without: int | None) -> str:
        labelled = zip(self._samples, self._cohort.values(self._samples), strict=True)
        wanted = [sample for sample, label in labelled if label != without]
        if missing := [sample.id for sample in wanted if not sample.annotation]:
            raise SlidebagError(
                f"{self.name} has training slides without an outline: {listing(missing)}. Give each one in the "
                "sheet's `annotation` column, or list it under `exclude`. If their class has no lesion, name it with "
                "`negative_class`."
            )
        outlines = {sample.key: [self._graph.outline(sample, self._cohort), sample.label] for sample in wanted}
        return self._graph.manifest(outlines)
