"""A task is what a job is told to do. These leave files in the store."""

from pathlib import Path
from typing import ClassVar

from slidebag.store.manifests import read_manifest
from slidebag.store.specs import Dictionary, Features, Normalizer, Prediction, Profile, Run, Spec, Tiling, Weights


class Task(Spec):
    SPARE: ClassVar[bool] = False  # whether its files may be deleted, to be made again only when something needs them

    def products(self) -> list[Path]:
        raise NotImplementedError


class WeightsTask(Task):
    SPARE = True

    weights: Weights

    def products(self) -> list[Path]:
        return [self.weights.path]


class TileTask(Task):
    """Its VERSION is that of tissue detection. Features are kept wherever a new version lays the same tiles."""

    VERSION = 2
    SPARE = True

    tiling: Tiling
    slides: str

    def products(self) -> list[Path]:
        return [self.tiling.path(slide) for slide in read_manifest(self.slides)]


class StainTask(Task):
    normalizer: Normalizer

    def products(self) -> list[Path]:
        return [self.normalizer.path]


class FeatureTask(Task):
    SPARE = True

    features: Features
    slides: str
    alongside: tuple[Features, ...] | None = None  # made in the same pass

    @property
    def specs(self) -> list[Features]:
        return [self.features, *(self.alongside or ())]

    def products(self) -> list[Path]:
        return [spec.path(slide) for slide in read_manifest(self.slides) for spec in self.specs]


class TrainTask(Task):
    runs: tuple[Run, ...]

    def products(self) -> list[Path]:
        return [run.path for run in self.runs]


class DictionaryTask(Task):
    dictionaries: tuple[Dictionary, ...]

    def products(self) -> list[Path]:
        return [dictionary.path for dictionary in self.dictionaries]


class PredictTask(Task):
    predictions: tuple[Prediction, ...]

    def products(self) -> list[Path]:
        return [prediction.path for prediction in self.predictions]


class ProfileTask(Task):
    profiles: tuple[Profile, ...]

    def products(self) -> list[Path]:
        return [profile.path for profile in self.profiles]
