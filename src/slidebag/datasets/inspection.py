"""Opening each fetched slide, so that one which would stop a run is known before the run starts."""

from dataclasses import dataclass, field
from pathlib import Path

from slidebag.errors import SlidebagError
from slidebag.progress import failure, progress_bars
from slidebag.slides.slide import open_slide


@dataclass
class Findings:
    without_resolution: set[Path] = field(default_factory=set)
    unreadable: list[str] = field(default_factory=list)  # a message for each


def inspect(paths: list[Path]) -> Findings:
    findings = Findings()
    with progress_bars() as progress:
        for path in progress.track(paths, description="Opening slides"):
            try:
                with open_slide(path) as slide:
                    try:
                        _ = slide.mpp
                    except SlidebagError:
                        findings.without_resolution.add(path)
            except Exception as error:
                findings.unreadable.append(failure(path, error))
    return findings
