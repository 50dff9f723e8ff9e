"""The slides named on a command line."""

from collections import defaultdict
from pathlib import Path

from slidebag.errors import SlidebagError, listing, raise_all
from slidebag.plan.slide_files import SLIDE_SUFFIXES, stem


def named_slides(given: list[Path], suffixes: tuple[str, ...] = SLIDE_SUFFIXES) -> dict[str, Path]:
    """By the name that their outputs will have. A folder stands for the slides anywhere under it."""
    found = defaultdict(list)
    for path in given:
        inside = (
            [each for each in sorted(path.rglob("[!.]*")) if each.name.lower().endswith(suffixes)]
            if path.is_dir()
            else [path]
        )
        if not inside:
            raise SlidebagError(f"{path} holds no file that ends in {listing(suffixes)}. Check the folder.")
        for each in inside:
            found[stem(each.name).casefold()].append(each)
    groups = [list({path.resolve(): path for path in paths}.values()) for paths in found.values()]
    raise_all(
        f"{listing(paths)} have the same name, so their outputs would collide. Rename one of them."
        for paths in groups
        if len(paths) > 1
    )
    return {stem(path.name): path for (path,) in groups}
