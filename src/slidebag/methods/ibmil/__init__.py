"""Interventional bag MIL (Lin et al., CVPR 2023)."""

from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from slidebag.errors import SlidebagError
from slidebag.files import load_arrays
from slidebag.methods.base import Method, Parts, TrainingSet
from slidebag.store.specs import Dictionary, Run
from slidebag.store.tasks import DictionaryTask, Task

if TYPE_CHECKING:
    from slidebag.mil.contract import BagModel, Network


class IBMIL(Method):
    name = "ibmil"
    takes, gives = ("aggregator", "tuned aggregator"), "dictionary"

    clusters: PositiveInt = 8

    @classmethod
    def passes_on(cls, setting: str) -> bool:
        return True

    def add_to(self, parent: Run, fold: TrainingSet) -> dict[str, Any]:
        if self.clusters > fold.slides:
            raise SlidebagError(
                f"{fold.name} has {fold.slides} training slides, too few for `clusters: {self.clusters}`. "
                "Ask for fewer clusters."
            )
        return {"dictionary": Dictionary(run=parent, clusters=self.clusters)}

    def prerequisites(self, runs: tuple[Run, ...]) -> dict[str, tuple[str, Task]]:
        task = DictionaryTask(dictionaries=tuple(run.dictionary for run in runs if run.dictionary))
        return {"dictionaries": ("dictionary", task)}

    @staticmethod
    def assemble(run: Run, network: Network, features: int, parts: Parts) -> BagModel:
        import torch

        from slidebag.methods.ibmil.intervention import intervene

        assert run.dictionary
        return intervene(network, torch.from_numpy(load_arrays(parts.locate(run.dictionary.path))["entries"]))
