"""Reading who has had the event, and how much of it a time of follow-up leads one to expect."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import accumulate

from slidebag.errors import SlidebagError
from slidebag.naming.numbers import Column
from slidebag.naming.spelling import simplified, value_key

Followed = tuple[float, int]  # a time, and 1 if the event ended it

ANSWERS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "false", "no", "n"), False)
# These say what happened, whatever their column is called. cBioPortal writes `1:DECEASED`.
STATES = {
    True: re.compile(r"1?(dead|deceased|died|death|event|progression|progressed|recurred(progressed)?|relapsed?)"),
    False: re.compile(r"0?(alive|living|censored|noevent|diseasefree|progressionfree)"),
}
FOR_CENSORING = re.compile(r"(?<!un)(?<!non)(?<!not)(?<!li)cens|cnsr|alive|living|survived")
FOR_EVENTS = re.compile(r"dead|death|died|deceased|event|uncens")


def events_in(column: Column, is_censoring: bool) -> list[bool]:
    """`is_censoring` is what the config says of the column. Taken wrongly, it would give plausible, wrong numbers."""
    answers = [ANSWERS.get(value_key(cell)) for cell in column.cells]
    states = [
        next((seen for seen in STATES if STATES[seen].fullmatch(simplified(cell))), None) for cell in column.cells
    ]
    column.refuse(
        [row for row, both in enumerate(zip(answers, states, strict=True)) if both == (None, None)],
        "neither 0 nor 1",
        "Write those, yes and no, or dead and alive; or map the column's values to them with `relabel`.",
    )
    header = simplified(column.header)
    says_censoring = bool(FOR_CENSORING.search(header))
    if says_censoring != is_censoring and (says_censoring or FOR_EVENTS.search(header)) and None in states:
        named, key, one = ("censoring", "censored", "no") if says_censoring else ("events", "event", "an")
        raise SlidebagError(
            f"{column.places[0].rpartition(', row')[0]}: the column '{column.header}' is named for {named}. If 1 means "
            f"that {one} event was seen, give it as `{key}: {column.header}` in the cohort's `target`. If it means the "
            "opposite, rename the column."
        )
    return [answer != is_censoring if state is None else state for answer, state in zip(answers, states, strict=True)]


def cumulative_hazard(followed: list[Followed], at: list[float]) -> list[float]:
    """Nelson and Aalen's estimate: the sum, over event times up to each, of the events over the patients at risk."""
    times, events = sorted(time for time, _ in followed), Counter(time for time, event in followed if event)
    steps = sorted(events)
    sums = [0.0, *accumulate(events[time] / (len(times) - bisect_left(times, time)) for time in steps)]
    return [sums[bisect_right(steps, time)] for time in at]
