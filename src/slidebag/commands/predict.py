from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from slidebag.commands.inputs import named_slides
from slidebag.commands.patients import patients_of
from slidebag.commands.pictures import save_pictures
from slidebag.commands.prediction_table import PredictionTable
from slidebag.devices import lease
from slidebag.errors import SlidebagError, listing
from slidebag.evaluation.familiarity import distance_cells
from slidebag.graph.resources import gpu_present
from slidebag.models.prediction import SlidePrediction
from slidebag.models.predictor import Model
from slidebag.naming.slide_files import FEATURE_SUFFIXES, SLIDE_SUFFIXES, files_under, is_feature_file
from slidebag.naming.spelling import slide_names
from slidebag.plugins import blaming_plugins
from slidebag.progress import Advance, failure, for_each
from slidebag.store.fingerprints import slide_fingerprint
from slidebag.store.manifests import bag_of

ANSWERS = {True: "yes", False: "no", None: "unknown"}


def predict_slides(
    folder: Path,
    given: list[Path],
    out: Path,
    behind: Path | None,
    sheet: Path | None,
    mpp: float | None,
    gpu: bool,
    plugins: list[Path],
) -> None:
    """Every bag gets a row, with the reason if it failed. The table is saved as they come.

    `behind` is the folder of the slides that feature files were made from, and `sheet` names the slides' patients.
    """
    with lease(None, gpu and gpu_present()) as device:
        model = Model(folder, device, plugins)
        slides = _inputs(model, given)
        pictured = {name: path for name, path in slides.items() if not is_feature_file(path)}
        if behind:
            pictured = named_slides([behind]) | pictured
            if absent := [name for name in slides if name not in pictured]:
                raise SlidebagError(f"{behind} has no slide for {listing(absent)}. Add them, or leave out --slides.")
        patients = patients_of(slides, sheet)
        bags = _bags(model, slides, patients, is_told=bool(sheet))
        for note in model.about.notes:
            print(f"Note on the model: {note}")
        answers = list(model.target.predicted(np.empty((0, model.target.outputs)), np.empty(0, int)))
        columns = ["slide_id", *answers, "tiles", "dropped_tiles", "error", "model", "training_slide"]
        columns += ["fingerprint", "patient_id", *distance_cells(None)]
        table = PredictionTable(out / "predictions.csv", model.name, columns, f"{model.unit}_id")

        def work(name: str, _: Advance) -> None:
            earlier, paths = table.earlier(name), [slides[each] for each in bags[name]]
            patient, row = patients[bags[name][0]], {"slide_id": slide_names(bags[name])}
            row |= {"patient_id": patient} if sheet or patient != name else {}
            try:
                with blaming_plugins():
                    found = model.predict(paths, mpp)
                content = f"sha:{bag_of(sorted(map(slide_fingerprint, paths)))}"
                if earlier.get("prediction") and not _same_bag(earlier, content, found):
                    raise SlidebagError(
                        f"{listing(paths)} is not the {model.unit} '{name}' that {table.path} already has. Rename it, "
                        "use another --out, or delete that row."
                    )
                for number, each in enumerate(bags[name]):
                    if each in pictured:
                        save_pictures(found, number, slides[each], pictured[each], mpp, out / each)
            except Exception as error:
                cause = failure(listing(paths), error)
                if not earlier.get("prediction"):
                    table.put(name, row | {"error": cause})
                raise SlidebagError(cause) from error
            counts = {"tiles": len(found.scores), "dropped_tiles": found.dropped_tiles}
            known = {"training_slide": ANSWERS[found.training_slide], "fingerprint": content}
            table.put(name, row | found.columns | counts | known | distance_cells(found.distance))
            print("; ".join([f"{name}: {found.words}", *_warnings(found)]))

        try:
            for_each(list(bags), f"{model.unit.title()}s", work)
        finally:
            table.save()


def _warnings(found: SlidePrediction) -> Iterator[str]:
    if found.training_slide:
        yield "the model saw this slide in training, so this is no test of it"
    if found.unfamiliar:
        yield f"unlike the training slides (distance {found.distance:.1f}), so do not rely on it"


def _bags(model: Model, slides: Collection[str], patients: dict[str, str], is_told: bool) -> dict[str, list[str]]:
    """The slides of each row."""
    if model.unit == "slide":
        return {name: [name] for name in slides}
    if not is_told and (alone := [name for name in slides if patients[name] == name]):
        print(
            f"Note: each of {listing(alone, 5)} counts as a patient. If some are one patient's, say so with --patients."
        )
    if lacking := [name for name in patients if name not in slides]:
        print(f"Note: the sheet has further slides of these patients, which were not given: {listing(lacking)}.")
    bags = defaultdict(list)
    for name in slides:
        bags[patients[name]].append(name)
    return bags


def _same_bag(earlier: dict[str, str], content: str, found: SlidePrediction) -> bool:
    """A row without a fingerprint can only be known by its numbers."""
    if earlier.get("fingerprint"):
        return earlier["fingerprint"] == content
    numbers = {column: value for column, value in found.columns.items() if isinstance(value, float)}
    try:
        return all(abs(float(earlier[column]) - number) < 1e-4 for column, number in numbers.items())
    except KeyError, ValueError:
        return False


def _inputs(model: Model, given: list[Path]) -> dict[str, Path]:
    """A folder stands for its slides or, if it has none, for its feature files."""
    if not model.tiling:
        return named_slides(given, FEATURE_SUFFIXES)
    names = [file.name.lower() for path in given if path.is_dir() for file in files_under(path)]
    only_features = any(name.endswith(".h5") for name in names) and not any(
        name.endswith(SLIDE_SUFFIXES) for name in names
    )
    return named_slides(given, (".h5",) if only_features else SLIDE_SUFFIXES)
