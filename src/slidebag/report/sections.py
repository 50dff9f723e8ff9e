"""A table as people read it: for each kind of target, its rows and any further views of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import floor, isfinite, log10, nan
from typing import Any

import pandas as pd

from slidebag.evaluation.summary import BY_CLASS, ENSEMBLE, Summary
from slidebag.graph.outputs import TableTask
from slidebag.report import captions
from slidebag.report.concerns import concerns
from slidebag.targets.base import TARGETS

Row = dict[Any, Any]
FACTS = {"threshold": ("Threshold", ".3g"), "unfamiliar": ("Unfamiliar", ".0%")}  # of any target
# Each one's title, its columns with their headings, and its caption. `{}` is the first metric.
VIEWS = [
    (
        "What the centres explain",
        {"{}": "{}", "{}_within_centers": "{} within centres", "{}_center_alone": "{} of the centre alone"},
        "Within centres, only slides of one centre are compared, so telling centres apart earns nothing; it is "
        "empty if no centre has both sides of a comparison. "
        "The centre alone scores a slide by its centre's training labels.",
    ),
    (
        "Tiles against the outlines",
        {"gate_auc": "Gate AUC", "attention_auc": "Attention AUC", "evidence_auc": "Evidence AUC"}
        | {"marked_share": "Marked on negative slides", "top_k_hit": "Top K holds a lesion tile"},
        "Means over runs and test slides. Marked is the share of a slide's tiles that its evidence map colours.",
    ),
    (
        "What the dictionary follows",
        {"cluster_center_ami": "Clusters and centre", "cluster_label_ami": "Clusters and label"},
        "Adjusted mutual information on training slides: 0 by chance, 1 at most.",
    ),
]


@dataclass(frozen=True)
class Section:
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str
    is_main: bool = False
    concerns: tuple[str, ...] = ()  # what should keep a reader from trusting it
    gist: tuple[list[str], ...] = ()  # its header and rows at a glance, for the terminal and the top of the report


def sections(table: TableTask, summary: Summary) -> list[Section]:
    kinds = list(dict.fromkeys(cell.target.name for cell in table.cells))
    found = []
    for kind in kinds:
        layout = Layout(table, summary, [n for n, cell in enumerate(table.cells) if cell.target.name == kind])
        found += [layout.main(table.title if len(kinds) == 1 else f"{table.title}: {kind}"), *layout.further()]
    return [section for section in found if section.rows]


class Layout:
    """Of the cells with these `numbers`, which have one kind of target."""

    def __init__(self, table: TableTask, summary: Summary, numbers: list[int]) -> None:
        self.table, self.summary, self.numbers = table, summary, numbers
        self.cells = [table.cells[number] for number in numbers]
        self.rows = summary.cells.loc[numbers].dropna(axis=1, how="all")
        self.target = TARGETS.chosen(self.cells[0].target)
        self.metric, self.facts = self.target.metrics[0], self.target.shown_facts | FACTS
        self.lead = ["Experiment", *table.varied]
        self.names = [[cell.label, *(str(cell.varied.get(name, "")) for name in table.varied)] for cell in table.cells]
        if any(cell.test_set != "test" for cell in table.cells):
            self.lead.append("Test set")
            self.names = [[*name, cell.test_set] for name, cell in zip(self.names, table.cells, strict=True)]

    def main(self, title: str) -> Section:
        headings = self.target.headings
        published = {f"published_{name}": (f"Published {text}", ".3f") for name, text in headings.items()}
        header, rows = self._scored(self.rows, self.facts | published)
        gist = self._gist(header, rows)
        for cells, row in zip(rows, self.rows.to_dict("records"), strict=True):
            runs = f"{row['runs']} ({row['diverged']} diverged)" if row["diverged"] else str(row["runs"])
            cells[len(self.lead) : len(self.lead)] = str(row["n"]), runs
        header[len(self.lead) : len(self.lead)] = "n", "Runs"
        caption = captions.caption(self.table.notes, self.cells, self.rows)
        section = Section(title, header, rows, caption, True, tuple(concerns(self.rows, self.target)), gist)
        return _remarked(section, self.rows)

    def _gist(self, header: list[str], rows: list[list[str]]) -> tuple[list[str], ...]:
        """Of `_scored` rows: what tells them apart, the first metric, and the gain in that."""
        metric, gain = len(self.lead), len(self.lead) + 1
        names = [0, *(number for number in range(1, metric) if len({row[number] for row in rows}) > 1)]
        shown = [*names, metric, *[gain] * any(row[gain] for row in rows)]
        return tuple([row[number] for number in shown] for row in (header, *rows))

    def further(self) -> Iterator[Section]:
        own = self.rows.filter(regex=f"^{ENSEMBLE}").rename(columns=lambda name: name.removeprefix(ENSEMBLE))
        if len(own := own.dropna(how="all")) and self.rows.runs[own.index].max() > 1:
            scored = self._scored(own.join(self.rows.reference), self.facts)
            yield Section("The exported model", *scored, captions.OF_THE_ENSEMBLE)
        for title, columns, legend in VIEWS:
            names = [name.format(self.metric) for name in columns]
            values = self.rows.reindex(columns=names).dropna(how="all", subset=list(set(names) - {self.metric}))
            rows = [
                [*self.names[number], *(_number(value, "") for value in row)] for number, *row in values.itertuples()
            ]
            yield Section(
                title, [*self.lead, *(text.format(self.target.heading) for text in columns.values())], rows, legend
            )
        yield from self._parts("By class", "class", "Class", self.summary.classes, BY_CLASS, captions.BY_CLASS)
        yield from self._parts(
            "By centre", "center", "Centre", self.summary.centers, self.target.headings, captions.BY_CENTER
        )

    def _parts(
        self, title: str, column: str, heading: str, frame: pd.DataFrame, metrics: Iterable[str], caption: str
    ) -> Iterator[Section]:
        if len(frame := frame[frame.index.isin(self.numbers)]):
            records = zip(frame.index, frame.to_dict("records"), strict=True)
            rows = [[*self.names[n], row[column], str(row["n"]), *self._metrics(row, metrics)] for n, row in records]
            header = [*self.lead, heading, "n", *(self.target.headings[name] for name in metrics)]
            yield _remarked(Section(title, header, rows, caption), frame)

    def _scored(self, frame: pd.DataFrame, facts: dict[str, tuple[str, str]]) -> tuple[list[str], list[list[str]]]:
        """The header and the rows: who, the first metric and its gain, the rest, and the `facts` that any has."""
        facts = {name: shown for name, shown in facts.items() if name in frame}
        headings, references = self.target.headings, {cell.reference for cell in self.cells}
        # Where the first row has several cells for the same shared settings, the others say which one they meet.
        blocks = [(str(cell.block), cell.test_set) for cell in self.cells if cell.reference is None]
        name_references, rows = len(set(blocks)) < len(blocks), []
        for number, row in zip(frame.index, frame.to_dict("records"), strict=True):
            gain = self._gain(row) if row["reference"] else "reference" if number in references else ""
            gain += f" against {row['reference']}" if name_references and row["reference"] else ""
            others = (_number(row[name], "", form) for name, (_, form) in facts.items())
            first, *rest = self._metrics(row, headings)
            rows.append([*self.names[number], first, gain, *rest, *others])
        first, *rest = headings.values()
        return [*self.lead, first, f"Δ{first}", *rest, *(text for text, _ in facts.values())], rows

    def _metrics(self, row: Row, names: Iterable[str]) -> list[str]:
        """Only the first has its interval. One without an upper limit is in the user's unit, and has four digits."""
        ranges, texts = dict(zip(self.target.metrics, self.target.ranges, strict=True)), []
        for name in names:
            mean, spread = row.get(name, nan), row.get(f"{name}_sd")
            form = ".3f" if isfinite(ranges[name][1]) or not mean > 0 else f".{max(0, 3 - floor(log10(mean)))}f"
            texts.append(_number(mean, "N/A", form) + (f" ± {spread:{form}}" if pd.notna(spread) else ""))
        texts[0] += _interval(row, self.metric, ".3f")
        return texts

    def _gain(self, row: Row) -> str:
        return _number(row.get(f"{self.metric}_diff"), "N/A", "+.3f") + _interval(row, f"{self.metric}_diff", "+.3f")


def _remarked(section: Section, frame: pd.DataFrame) -> Section:
    if not any(frame.remarks):
        return section
    rows = [[*row, remarks] for row, remarks in zip(section.rows, frame.remarks, strict=True)]
    return replace(section, header=[*section.header, "Remarks"], rows=rows)


def _interval(row: Row, name: str, form: str) -> str:
    low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
    return f" [{low:{form}}, {high:{form}}]" if pd.notna(low) else ""


def _number(value: float | None, missing: str, form: str = ".3f") -> str:
    return missing if pd.isna(value) else f"{value:{form}}"
