"""Handing an experiment's stored features to another tool. Nothing is encoded, and no file is ever replaced."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from slidebag.cohorts.cohort import Cohort
from slidebag.cohorts.given_splits import PARTS, Fold
from slidebag.config.schema import load_config
from slidebag.config.yaml_files import read_yaml
from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.features.exporting import LAYOUTS, Rows, Slides, StoredSlide
from slidebag.files import csv_text, write_bytes
from slidebag.graph.plan import Plan
from slidebag.graph.runs import FoldAndSeed, Runs
from slidebag.progress import for_each, progress_bars
from slidebag.steps.lineage import description, diverged
from slidebag.store.paths import STORE
from slidebag.store.specs import Run

LONGEST_ID = 240  # bytes, which leaves room for an ending in a file name of 255


def export_features(
    config: Path, experiment: str, tool: str, out: Path, seed: int | None = None, fold: int | None = None
) -> None:
    if not (layout := LAYOUTS.get(tool.upper())):
        raise SlidebagError(f"--format: {unknown('format', tool, map(str.lower, LAYOUTS))}")
    if out.is_file() or out.resolve().is_relative_to(STORE.resolve()):
        raise SlidebagError(f"{out} is a file, or lies in {STORE}. Give --out a folder of its own.")
    runs = _runs(config, experiment)
    fold, seed = _chosen(runs.runs, fold, seed, f"{config}: '{experiment}'")
    run, cohort = runs.runs[fold, seed], runs.cohort
    spec = run.scored_features
    slides = [StoredSlide(each.id, each.patient, each.label, each.key, spec) for each in cohort.samples]
    raise_all(_unfit_names(cohort))
    _require_stored(slides, cohort, experiment)

    tables = {name: table(slides) for name, table in layout.tables.items()}
    if spec.runs or spec.normalizer:
        tables["split.csv"] = _split(cohort.folds[fold])
    files: dict[Path, Callable[[], bytes]] = {
        out / template.format(slide=slide): partial(content, slide)
        for slide in slides
        for template, content in layout.files.items()
    }
    written = _write_new(files | {out / name: csv_text(rows).encode for name, rows in tables.items()})
    print(f"{out} holds the features of {len(slides)} slides for {tool.upper()}; {written} files are new.")
    for note in [*_notes(run, fold, cohort), *layout.notes(tool.upper(), slides)]:
        print(f"Note: {note}")


def _runs(config: Path, name: str) -> Runs:
    plan = Plan(load_config(read_yaml(config), str(config)))
    if name not in plan.experiments:
        raise SlidebagError(f"{config}: {unknown('experiment', name, plan.experiments)}")
    experiment = plan.experiments[name]
    if folder := plan.config.cohorts[experiment["cohort"]].features:
        raise SlidebagError(
            f"{config}: '{name}' uses imported features. Use the "
            f"files in {folder} themselves, or export an experiment on slides."
        )
    return Runs(plan.graph, experiment)


def _chosen(runs: dict[FoldAndSeed, Run], fold: int | None, seed: int | None, where: str) -> FoldAndSeed:
    """A run with that fold and seed. All of those must have the same features."""
    matching = [key for key in runs if fold in (None, key[0]) and seed in (None, key[1])]

    def choices(axis: int) -> str:
        return f"--{('fold', 'seed')[axis]} ({listing(sorted({key[axis] for key in runs}))})"

    def matters(axis: int) -> bool:
        """Whether features differ between runs that differ only in this."""
        others = [(key[1 - axis], runs[key].scored_features.key) for key in matching]
        return len(set(others)) > len(dict(others))

    if not matching:
        raise SlidebagError(f"{where} has no run with that fold and seed. Choose from {choices(0)} and {choices(1)}.")
    if needed := [choices(axis) for axis in (0, 1) if matters(axis)]:
        raise SlidebagError(f"{where} has runs with different features. Choose one with {' and '.join(needed)}.")
    return matching[0]


def _unfit_names(cohort: Cohort) -> Iterator[str]:
    sheet, alike = cohort.config.samples, defaultdict(list)
    for name in (sample.id for sample in cohort.samples):
        alike[unicodedata.normalize("NFC", name).casefold()].append(name)
        if re.search(r"[/\\\x00-\x1f]", name) or len(name.encode()) > LONGEST_ID:
            yield (
                f"{sheet}: the id {name!r} cannot be a file name. Give it one of at most {LONGEST_ID} bytes, without "
                "slashes or control characters."
            )
    for names in alike.values():
        if len(names) > 1:
            yield f"{sheet}: the ids {listing(names)} are one file name on disks that ignore letter case. Rename one."


def _require_stored(slides: Slides, cohort: Cohort, experiment: str) -> None:
    spec = slides[0].spec
    if failed := [run.path for run in spec.runs if run.path.exists() and diverged(run.path)]:
        raise SlidebagError(
            f"{failed[0]}: this run diverged, so it has no features. Choose another --seed or --fold, "
            "or lower the learning rate."
        )
    stored = {slide.id: description(slide.path) for slide in slides}
    if missing := [name for name, about in stored.items() if not about]:
        unused = sorted(set(missing) - {sample.id for sample in (*cohort.development, *cohort.tested)})
        raise SlidebagError(
            f"{spec.folder} lacks the features of {len(missing)} of {len(slides)} slides: {listing(missing)}. Make "
            f"them with `slidebag run` in this folder; test slides are encoded for a table that shows '{experiment}'."
            + (f" No fold uses {listing(unused)}: add those to one, or list them under `exclude`." if unused else "")
        )
    if len({about["weights_sha256"] for about in stored.values() if about}) > 1:
        raise SlidebagError(f"{spec.folder} is only partly encoded with the latest weights. Finish `slidebag run`.")


def _split(fold: Fold) -> Rows:
    rows = [(sample.id, sample.patient, part) for part in PARTS for sample in getattr(fold, part)]
    return [("slide_id", "patient_id", "split"), *rows]


def _write_new(files: dict[Path, Callable[[], bytes]]) -> int:
    """A file that is there must be just what would be written, or none is: a folder never mixes two exports."""
    new = [path for path in files if not os.path.lexists(path)]
    with progress_bars() as progress:
        present = progress.track(sorted(files.keys() - new), description="Comparing")
        if others := [path for path in present if not path.is_file() or path.read_bytes() != files[path]()]:
            raise SlidebagError(
                f"{listing(others, 5)}: already there, with other content than this export's. Nothing was written. "
                "Move those files away, or give --out another folder."
            )
    for_each(new, "Exporting", lambda path, _: write_bytes(path, files[path]()))
    return len(new)


def _notes(run: Run, fold: int, cohort: Cohort) -> Iterator[str]:
    spec = run.scored_features
    for part, learned in (("encoder", spec.tuned), ("stain normaliser", spec.normalizer), ("selector", spec.cascade)):
        if learned:
            yield (
                f"The {part} was trained on the training slides of fold {fold}. Test only on the slides that "
                "split.csv marks `test`, or on another cohort."
            )
    if run.tuning:
        yield (
            "These features are from before this experiment's fine-tuning. For the tuned encoder's, export the "
            "experiment that retrains on them."
        )
    if cohort.excluded:
        yield f"The config leaves these slides out of {cohort.name}: {listing(cohort.excluded)}."
