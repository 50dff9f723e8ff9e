"""Encoding a slide's tiles with any number of encoders: read once, with reading, encoding and writing overlapped."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from slidebag.concurrency import read_ahead
from slidebag.devices import exact_float32, to_host
from slidebag.errors import SlidebagError
from slidebag.features import hdf5
from slidebag.features.engines import NON_FINITE_REMEDY, engine_for
from slidebag.features.family import Family
from slidebag.features.tiles import Locate, TileReader, read_together
from slidebag.files import content_hash
from slidebag.progress import Advance
from slidebag.slides.grid import Grid
from slidebag.slides.slide import Slide
from slidebag.store.specs import Features

MOST_DROPPED = 0.05


@dataclass(frozen=True)
class Feed:
    """Features of the same pixels: one kind for each member of a family."""

    family: Family
    specs: list[Features]
    weights: list[str]  # the hash of each one's


@dataclass(frozen=True)
class EncodedSlide:
    features: np.ndarray  # (N, D)
    grid: Grid  # those tiles' `coords` and level-0 `footprint`
    dropped_tiles: int
    spec: Features
    weights: str  # their hash
    key: str  # the slide's fingerprint


class Pass:
    """One reading of a slide's tiles. `identity` is the slide's fingerprint."""

    @torch.no_grad()
    @exact_float32()
    def __init__(self, slide: Slide, grid: Grid, feeds: Sequence[Feed], identity: str, locate: Locate = Path) -> None:
        self.slide, self.grid, self.feeds, self.identity = slide, grid, feeds, identity
        self.device = feeds[0].family.lead.device
        self.readers = [
            TileReader(slide, grid, feed.specs[0], feed.family.lead.device, identity, locate) for feed in feeds
        ]
        self.engines = [engine_for(reader, feed.family) for reader, feed in zip(self.readers, feeds, strict=True)]

    def in_memory(self) -> list[EncodedSlide]:
        batches: list[list[np.ndarray]] = []
        grid = self._run(batches.append)
        dropped = len(self.grid.coords) - len(grid.coords)
        kinds = [kind for feed in self.feeds for kind in zip(feed.specs, feed.weights, strict=True)]
        return [
            EncodedSlide(np.concatenate(rows), grid, dropped, spec, weights, self.identity)
            for rows, (spec, weights) in zip(zip(*batches, strict=True), kinds, strict=True)
        ]

    def to_files(self, targets: Mapping[str, Path], key: str, advance: Advance) -> int:
        """Write the features that have a target, by their spec's key, and return how many tiles were dropped.

        Rows go to disk as they come, a patch of the slide at a time, so memory does not grow with the slide.
        """
        total = len(self.grid.coords)
        with ExitStack() as stack:
            files = {
                number: stack.enter_context(hdf5.writing(targets[spec.key], about | {"key": key}))
                for number, (spec, about) in enumerate(self._descriptions())
                if spec.key in targets
            }

            def write(rows: list[np.ndarray]) -> None:
                advance(max(hdf5.append_features(file, rows[number], total) for number, file in files.items()), total)

            grid = self._run(write)
            for file in files.values():
                hdf5.put_grid(file, grid)
                file.attrs["origin"] = content_hash({file.attrs["weights_sha256"]: grid.coords})[:16]
                file.attrs["dropped_tiles"] = total - len(grid.coords)
        return total - len(grid.coords)

    def _descriptions(self) -> Iterator[tuple[Features, dict[str, Any]]]:
        slide = {"slide": self.slide.path.name, "fingerprint": self.identity, "offset": self.slide.offset}
        for feed, engine in zip(self.feeds, self.engines, strict=True):
            about = feed.family.lead.about
            encoder = {"encoder": about["name"], "pooling": about.get("pooling") or "own"}
            encoder |= {"input_size": about["input_size"] or self.grid.size, "precision": engine.number_format}
            for spec, weights in zip(feed.specs, feed.weights, strict=True):
                own = {"weights_sha256": weights, "recipe": spec.recipe(weights), "stain": str(spec.stain or "none")}
                yield spec, slide | encoder | own

    @torch.no_grad()
    @exact_float32()
    def _run(self, take: Callable[[list[np.ndarray]], None]) -> Grid:
        """The tiles that could be decoded. `take` gets each batch's features, by spec, while the next is encoded."""

        def deliver(batch: tuple[np.ndarray, list[Callable[[], np.ndarray]]]) -> np.ndarray:
            indices, coming = batch
            rows = []
            for feed, arrived in zip(self.feeds, coming, strict=True):
                hdf5.refuse_non_finite(features := arrived(), self.slide.path, NON_FINITE_REMEDY)
                rows += np.split(features, len(feed.specs), axis=1)
            take(rows)
            return indices

        done, total = list(read_ahead(deliver, self._launched(), 1)), len(self.grid.coords)
        if (dropped := total - sum(map(len, done))) > MOST_DROPPED * total:
            raise SlidebagError(
                f"{self.slide.path} is damaged: {dropped} of its {total} tiles cannot be decoded, more than "
                f"the {MOST_DROPPED:.0%} that may be dropped. Copy the slide again."
            )
        return replace(self.grid, coords=self.grid.coords[np.concatenate(done)])

    def _launched(self) -> Iterator[tuple[np.ndarray, list[Callable[[], np.ndarray]]]]:
        workers = torch.get_num_threads() if self.device.type == "cuda" else 1  # one reader outruns many cores
        for indices, views in read_together(self.readers, np.arange(len(self.grid.coords)), workers):
            feeding = zip(self.engines, self.readers, views, strict=True)
            yield (
                indices,
                [to_host(engine.encode(reader.transform(indices, tiles))) for engine, reader, tiles in feeding],
            )
