"""Working through a shard of slides."""

from collections.abc import Callable

from slidebag.errors import SlidebagError
from slidebag.plugins import blaming_plugins
from slidebag.progress import Advance, failure, for_each
from slidebag.store.locations import location


def for_each_slide(keys: list[str], title: str, work: Callable[[str, Advance], None]) -> None:
    def with_remedy(key: str, advance: Advance) -> None:
        try:
            with blaming_plugins():
                work(key, advance)
        except Exception as error:
            remedy = f"To go on without it, list '{location(key).id}' under the cohort's `exclude`."
            raise SlidebagError(f"{failure(location(key).path, error)} {remedy}") from error

    for_each(keys, title, with_remedy)
