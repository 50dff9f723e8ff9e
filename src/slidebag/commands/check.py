"""Everything that would go wrong, found before any job. Nothing is written and no host is contacted."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf, prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slidebag.aggregators.base import AGGREGATORS
from slidebag.cohorts.cohort import Cohort
from slidebag.cohorts.samples import Sample
from slidebag.concurrency import allocated_cores, read_ahead
from slidebag.config.schema import load_config
from slidebag.config.yaml_files import read_yaml
from slidebag.encoders.base import ENCODERS, Encoder
from slidebag.encoders.hub import NotDownloaded
from slidebag.errors import SlidebagError, explain, listing, raise_all
from slidebag.graph.graph import Graph
from slidebag.graph.plan import Plan, cohort_summary
from slidebag.plugins import blaming_plugins
from slidebag.progress import failure, progress_bars
from slidebag.slides.grid import Grid, lay_tiles
from slidebag.slides.outliers import outliers
from slidebag.slides.slide import open_slide
from slidebag.store.manifests import slides_of
from slidebag.store.specs import Tiling, Weights
from slidebag.store.tasks import FeatureTask, Task, TrainTask, WeightsTask

if TYPE_CHECKING:
    import torch

Opened = dict[tuple, Any]  # what each reading of a slide gave, for cohorts that share slides
USUAL_WIDTH = 1024  # for weights that are not here yet


def check_project(path: Path) -> None:
    problems: list[str] = []
    plan = Plan(load_config(read_yaml(path), str(path)), problems)
    problems += plan.expand(plan.targets)
    graph = plan.graph
    shapes: dict[str, tuple[int, ...]] = {}
    opened: Opened = {}
    for cohort in graph.cohorts.values():
        _describe(graph, cohort)
        if not cohort.config.synthetic:
            shapes |= _inspect(cohort, problems, opened)
    problems += _twins(graph, shapes)
    tasks = [job.task for job in graph.jobs.values()]
    specs = {task.weights.key: task.weights for task in tasks if isinstance(task, WeightsTask)}
    if not specs:  # a faulty cohort has no jobs, but its weights can be checked all the same
        specs = {spec.key: spec for spec in _weights_named(plan, problems)}
    encodings = [task for task in tasks if isinstance(task, FeatureTask)]
    widths = {
        key: _feature_width(spec, [task for task in encodings if task.features.weights == spec], graph, problems)
        for key, spec in specs.items()
    }
    problems += _broken_contracts(tasks, widths, shapes, graph)
    needed = sum(
        min(prod(shapes.get(key, [0])), task.features.cascade.top_k if task.features.cascade else inf)
        * (4 * widths[task.features.weights.key] if task.features.weights else 4)
        for task in encodings
        for key in graph.manifests[task.slides]
        if not task.features.path(key).exists()
    )
    free = shutil.disk_usage(".").free
    if tasks:
        print(f"\n{len(tasks)} jobs. New features will take {needed / 1e9:.2f} GB; {free / 1e9:.0f} GB is free here.")
    if needed > free:
        problems.append(
            f"{Path.cwd()} has too little free space for the features. Free some, or work on a larger disk."
        )
    raise_all(problems)
    print("No problems found.")


def _describe(graph: Graph, cohort: Cohort) -> None:
    summary = cohort_summary(graph, cohort)
    folds = f"; the first of {summary.folds} folds:" if summary.folds > 1 else ""
    print(f"\n{cohort.name}: {len(cohort.samples)} slides from {summary.patients} patients{folds}")
    header, rows = summary.count_table()
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, *rows]:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    for note in cohort.notes:
        print(f"  Note: {note}")
    for reason in dict.fromkeys([] if cohort.problems else cohort.excluded.values()):
        names = [name for name, own in cohort.excluded.items() if own == reason]
        print(f"  Left out, {reason}: {listing(names, len(names))}")


def _inspect(cohort: Cohort, problems: list[str], opened: Opened) -> dict[str, tuple[int, ...]]:
    """Each slide's tile count, or each imported file's shape."""
    if cohort.config.features:
        # One at a time, since torch's list of safe types is global.
        shapes = _open_each(cohort, _foreign_shape, 1, problems, opened)
        kinds = Counter(f"{shape[1]} features per tile" for _, shape in shapes)
        print("  " + listing(f"{count} with {kind}" for kind, count in kinds.most_common()))
        if len(kinds) > 1:
            problems.append(f"{cohort.config.features} mixes {listing(kinds)}. Extract all of them with one encoder.")
        if cohort.has_slides_behind:
            grids = _open_each(cohort, _foreign_grid, 1, problems, opened)
            if unplaced := [sample.id for sample, grid in grids if not grid]:
                print(f"  No heatmaps, since their feature files have no coordinates: {listing(unplaced)}")
        return {sample.key: shape for sample, shape in shapes}
    tiled = _open_each(cohort, _tile, allocated_cores(), problems, opened)
    kinds = Counter(f"{mpp:.3g} µm/px (tiled at {grid.mpp:.3g})" for _, (grid, mpp) in tiled)
    print("  " + listing(f"{count} with {kind}" for kind, count in kinds.most_common()))
    if counts := [len(grid.coords) for _, (grid, _) in tiled]:
        print(f"  {sum(counts):,} tiles, from {min(counts):,} to {max(counts):,} a slide")
    for name, reason in outliers({sample.id: found for sample, found in tiled}).items():
        print(f"  Stands out: {name}: {reason}")
    return {sample.key: (count,) for (sample, _), count in zip(tiled, counts, strict=True)}


def _open_each[Found](
    cohort: Cohort, read: Callable[[Sample, Tiling], Found], workers: int, problems: list[str], known: Opened
) -> list[tuple[Sample, Found]]:
    def attempt(sample: Sample) -> Found | Exception:
        key = (
            read,
            cohort.config.tiles.key,
            sample.key,
            sample.slide,
            sample.annotation and (sample.annotation, sample.label),
        )
        if key not in known:
            try:
                known[key] = read(sample, cohort.config.tiles)
            except Exception as error:
                known[key] = error
        return known[key]

    opened = []
    with progress_bars() as progress:
        samples = progress.track(cohort.samples, description=f"Opening {cohort.name}")
        for sample, found in zip(samples, read_ahead(attempt, cohort.samples, workers), strict=True):
            if isinstance(found, Exception):
                problems.append(f"{failure(sample.path, found)} Or list '{sample.id}' under the cohort's `exclude`.")
            else:
                opened.append((sample, found))
    return opened


def _tile(sample: Sample, tiling: Tiling) -> tuple[Grid, float]:
    with open_slide(sample.path, sample.mpp) as slide:
        if sample.annotation:
            from slidebag.slides.annotations import read_lesions

            read_lesions(sample.annotation, label=sample.label)
        return lay_tiles(slide, tiling, sample.tissue), slide.mpp


def _foreign_shape(sample: Sample, _: Tiling) -> tuple[int, ...]:
    from slidebag.features.importing import read_foreign

    return read_foreign(sample.path).shape


def _foreign_grid(sample: Sample, _: Tiling) -> Grid | None:
    from slidebag.features.placing import foreign_grid

    assert sample.slide
    with open_slide(sample.slide, sample.mpp) as slide:
        return foreign_grid(sample.path, slide)


def _twins(graph: Graph, shapes: dict[str, tuple[int, ...]]) -> list[str]:
    """Within a cohort, and between one that is trained on and an external test set."""
    from slidebag.features.importing import read_foreign
    from slidebag.features.twins import twins

    paths = {key: Path(graph.locations[key]["path"]) for key in shapes}
    apart = [{sample.key for sample in cohort.samples} for cohort in graph.cohorts.values()]
    apart += [{sample.key for sample in [*seen.development, *source.samples]} for seen, source in graph.external]
    imported = {key: shape for key, shape in shapes.items() if len(shape) == 2}
    return [
        f"{paths[first]} and {paths[second]} have the same features. List one of them under its cohort's `exclude`."
        for first, second in twins(imported, lambda key: read_foreign(paths[key]))
        if any({first, second} <= keys for keys in apart)
    ]


def _broken_contracts(
    tasks: list[Task], widths: dict[str, int], shapes: dict[str, tuple[int, ...]], graph: Graph
) -> Iterator[str]:
    """Of each plug-in aggregator, with its options and on features as wide as it will get."""
    trials = {}
    for run in (run for task in tasks if isinstance(task, TrainTask) for run in task.runs if run.aggregator.plugin):
        first = slides_of(graph.manifests[run.split]["train"][0][0])[0]
        width = widths[run.features.weights.key] if run.features.weights else shapes.get(first, [USUAL_WIDTH])[-1]
        trials[run.aggregator.key, run.target.key, width] = run
    for (*_, width), run in trials.items():
        from slidebag.models.contracts import check_aggregator

        try:
            with blaming_plugins():
                check_aggregator(AGGREGATORS.chosen(run.aggregator), width, run.target)
        except SlidebagError as error:
            yield str(error)


def _weights_named(plan: Plan, problems: list[str]) -> Iterator[Weights]:
    for experiment in plan.experiments.values():
        try:
            if weights := plan.graph.features(experiment).weights:
                yield weights
        except SlidebagError as error:
            problems.append(str(error))


def _feature_width(spec: Weights, uses: list[FeatureTask], graph: Graph, problems: list[str]) -> int:
    """From a real tile of each tiling that it is to encode."""
    from huggingface_hub import constants
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

    from slidebag.features.encoder import TileEncoder
    from slidebag.features.weights import fetch_weights, load_weights
    from slidebag.models.contracts import check_encoder_of

    offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True  # look in the hub's cache, and no further
    try:
        checkpoint = Path(graph.locations[spec.checkpoint]["path"]) if spec.checkpoint else None
        precision = "int8" if any(task.features.precision == "int8" for task in uses) else "fp32"
        tilings = {task.features.tiling: graph.manifests[task.slides][0] for task in uses if task.features.tiling}
        with blaming_plugins():
            check_encoder_of(spec)
            weights = load_weights(spec.path) if spec.path.exists() else fetch_weights(spec, checkpoint)
            encoder = TileEncoder(*weights, precision)
            tiles = [_one_tile(graph.locations[key], tiling) for tiling, key in tilings.items()]
            return max(map(encoder.try_on, tiles or [_one_tile({}, Tiling())]))
    except (SlidebagError, OSError) as error:
        if isinstance(error, NotDownloaded | LocalEntryNotFoundError | OfflineModeIsEnabled) and not offline:
            gated = " They are gated: accept their terms there, and run `hf auth login`."
            print(
                f"\nNote: the weights of '{spec.name}' are not here yet, so it is unchecked. The first run gets them "
                f"from huggingface.co.{gated if 'gated' in ENCODERS.get(spec.name, Encoder).licence else ''}"
            )
        else:
            problems.append(explain(error))
    finally:
        constants.HF_HUB_OFFLINE = offline
    return USUAL_WIDTH


def _one_tile(place: dict[str, Any], tiling: Tiling) -> torch.Tensor:
    """A white one, if the slide is not drawn yet or has a fault that is reported elsewhere."""
    import torch

    with suppress(SlidebagError, OSError, KeyError), open_slide(place["path"], place["mpp"]) as slide:
        coords = lay_tiles(slide, tiling, place["tissue"] and Path(place["tissue"])).coords
        (tile,) = slide.read_tiles(coords[[len(coords) // 2]], tiling.mpp, tiling.size, tiling.tolerance)
        return torch.tensor(tile).permute(2, 0, 1)
    return torch.full((3, tiling.size, tiling.size), 255)
