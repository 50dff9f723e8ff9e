"""From a slide to all the features that a model needs, in as few readings as possible."""

from collections.abc import Iterable, Iterator

from slidebag.features.extraction import EncodedSlide, Pass
from slidebag.methods.vib.selection import cascade_grid
from slidebag.models.assembly import Assembler
from slidebag.slides.grid import Grid
from slidebag.slides.slide import Slide
from slidebag.store.passes import in_passes
from slidebag.store.specs import Features


class Encoders:
    def __init__(self, assembler: Assembler, specs: Iterable[Features]) -> None:
        wanted = {spec.key: spec for spec in specs}
        self._screened = {spec.screened.key: spec.screened for spec in wanted.values() if spec.screened}
        self._passes = [assembler.feeds(each) for each in in_passes((self._screened | wanted).values())]
        selectors = {spec.cascade.key: spec.cascade.selector for spec in wanted.values() if spec.cascade}
        self._gates = {key: assembler.gated(run) for key, run in selectors.items()}
        self._locate = assembler.locate

    def encode(self, slide: Slide, laid: Grid, key: str) -> Iterator[EncodedSlide]:
        """A cascade's features come after those that choose its tiles."""
        screened: dict[str, EncodedSlide] = {}
        for feeds in self._passes:
            spec, grid = feeds[0].specs[0], laid
            if spec.cascade and spec.screened:
                cheap = screened[spec.screened.key]
                grid = cascade_grid(self._gates[spec.cascade.key], cheap.features, cheap.grid, spec.cascade.top_k)
            for encoded in Pass(slide, grid, feeds, key, self._locate).in_memory():
                if encoded.spec.key in self._screened:
                    screened[encoded.spec.key] = encoded
                yield encoded
