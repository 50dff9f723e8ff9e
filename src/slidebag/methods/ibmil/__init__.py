"""Interventional bag MIL (Lin et al., CVPR 2023)."""

from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from slidebag.errors import SlidebagError
from slidebag.files import load_arrays
from slidebag.methods.base import Method, Parts
from slidebag.store.specs import Dictionary, Run
from slidebag.store.tasks import DictionaryTask, Task

if TYPE_CHECKING:
    from slidebag.mil.contract import BagModel, Network


class IBMIL(Method):
    name = "ibmil"
    takes, gives = ("aggregator", "tuned aggregator"), "dictionary"
    shares_training = True

    clusters: PositiveInt = 8

    def add_to(self, parent: Run) -> dict[str, Any]:
        return {"dictionary": Dictionary(run=parent, clusters=self.clusters)}

    def check(self, fold: str, slides: int) -> None:
        if self.clusters > slides:
            raise SlidebagError(
                f"{fold} has {slides} training slides, too few for `clusters: {self.clusters}`. Ask for fewer clusters."
            )

    def prerequisites(self, runs: tuple[Run, ...]) -> dict[str, tuple[str, Task]]:
        task = DictionaryTask(dictionaries=tuple(run.dictionary for run in runs if run.dictionary))
        return {"dictionaries": ("dictionary", task)}

    @staticmethod
    def assemble(run: Run, network: "Network", features: int, parts: Parts) -> "BagModel":
        import torch

        from slidebag.methods.ibmil.intervention import intervene

        assert run.dictionary
        return intervene(network, torch.from_numpy(load_arrays(parts.locate(run.dictionary.path))["entries"]))
