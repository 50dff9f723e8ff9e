"""A table's numbers as CSV, Markdown and LaTeX. Users' text stays text in all three."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from slidebag.evaluation.summary import Summary
from slidebag.files import spreadsheet_text, write_json, write_text
from slidebag.graph.outputs import TableTask
from slidebag.report.captions import BY_CENTER, caption
from slidebag.store.paths import TABLES, centers_path, predictions_path, sections_path, validation_path
from slidebag.targets.base import TARGETS

# Further views of a table: each one's title, its columns with their headings, and its caption.
VIEWS = [
    (
        "What the centres explain",
        {"auc": "AUC", "auc_within_centers": "AUC within centres", "auc_center_alone": "AUC of the centre alone"},
        "Within centres, only slides of one centre are compared, so telling centres apart earns nothing; it is "
        "empty if no centre has both sides of a comparison. "
        "The centre alone scores a slide by its centre's training labels.",
    ),
    (
        "Tiles against the outlines",
        {"gate_auc": "Gate AUC", "attention_auc": "Attention AUC", "top_k_hit": "Top K holds a lesion tile"},
        "Means over runs and outlined test slides.",
    ),
    (
        "What the dictionary follows",
        {"cluster_center_ami": "Clusters and centre", "cluster_label_ami": "Clusters and label"},
        "Adjusted mutual information on training slides: 0 by chance, 1 at most.",
    ),
]
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "Δ": r"$\Delta$", "β": r"$\beta$", "µ": r"$\mu$"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


@dataclass(frozen=True)
class Section:
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str


def write_table(table: TableTask, summary: Summary) -> None:
    parts, note = sections(table, summary.cells, summary.centers), " ".join(table.notes)
    _write_frame(predictions_path(table.name), summary.predictions, note)
    _write_frame(validation_path(table.name), summary.validation, note)
    centers_path(table.name).unlink(missing_ok=True)
    if len(summary.centers):
        _write_frame(centers_path(table.name), summary.centers, note)
    _write_frame(TABLES / f"{table.name}.csv", summary.cells, note, "%.6g")
    write_text(TABLES / f"{table.name}.md", "\n".join(_markdown(part, first=part is parts[0]) for part in parts))
    write_json(sections_path(table.name), [vars(part) for part in parts])
    write_text(TABLES / f"{table.name}.tex", _latex(parts[0]))


def sections(table: TableTask, cells: pd.DataFrame, centers: pd.DataFrame) -> list[Section]:
    """The table as people read it, then whichever further views of it have anything to show."""
    lead = ["Experiment", *table.varied]
    names = [[cell.label, *(str(cell.varied.get(name, "")) for name in table.varied)] for cell in table.cells]
    if any(cell.test_set != "test" for cell in table.cells):
        lead.append("Test set")
        names = [[*name, cell.test_set] for name, cell in zip(names, table.cells, strict=True)]
    headings = TARGETS[table.cells[0].target.name].headings
    published = {
        f"published_{name}": f"Published {text}" for name, text in headings.items() if f"published_{name}" in cells
    }
    header, rows = [*lead, "n", "Runs", *headings.values(), "ΔAUC", *published.values()], []
    references = {cell.reference for cell in table.cells}
    # Where the first row has several cells for the same shared settings, the others say which one they meet.
    blocks = [(str(cell.block), cell.test_set) for cell in table.cells if cell.reference is None]
    name_references = len(set(blocks)) < len(blocks)
    for number, row in enumerate(cells.to_dict("records")):
        runs = f"{row['runs']} ({row['diverged']} diverged)" if row["diverged"] else str(row["runs"])
        gain = _gain(row) if row["reference"] else "reference" if number in references else ""
        gain += f" against {row['reference']}" if name_references and row["reference"] else ""
        rows.append(
            [
                *names[number],
                str(row["n"]),
                runs,
                *_metrics(row, headings),
                gain,
                *(_number(row[name], "") for name in published),
            ]
        )
    found = [_remarked(Section(table.title, header, rows, caption(table, cells)), cells)]
    for title, columns, legend in VIEWS:
        if set(columns) <= set(cells):
            values = cells[list(columns)].dropna(how="all", subset=[name for name in columns if name not in headings])
            rows = [[*names[number], *(_number(value, "") for value in row)] for number, *row in values.itertuples()]
            found.append(Section(title, [*lead, *columns.values()], rows, legend))
    if len(centers):
        records = zip(centers.index, centers.to_dict("records"), strict=True)
        rows = [[*names[number], row["center"], str(row["n"]), *_metrics(row, headings)] for number, row in records]
        found.append(
            _remarked(Section("By centre", [*lead, "Centre", "n", *headings.values()], rows, BY_CENTER), centers)
        )
    return [section for section in found if section.rows]


def _remarked(section: Section, frame: pd.DataFrame) -> Section:
    if not any(frame.remarks):
        return section
    rows = [[*row, remarks] for row, remarks in zip(section.rows, frame.remarks, strict=True)]
    return replace(section, header=[*section.header, "Remarks"], rows=rows)


def _metrics(row: dict[Any, Any], headings: dict[str, str]) -> list[str]:
    texts = [
        _number(row[name]) + (f" ± {row[f'{name}_sd']:.3f}" if pd.notna(row[f"{name}_sd"]) else "") for name in headings
    ]
    if pd.notna(row["auc_low"]):
        texts[0] += f" [{row['auc_low']:.3f}, {row['auc_high']:.3f}]"
    return texts


def _gain(row: dict[Any, Any]) -> str:
    if pd.isna(row["auc_diff"]):
        return "N/A"
    interval = f" [{row['auc_diff_low']:+.3f}, {row['auc_diff_high']:+.3f}]" if pd.notna(row["auc_diff_low"]) else ""
    return f"{row['auc_diff']:+.3f}{interval}"


def _number(value: float, missing: str = "N/A") -> str:
    return missing if pd.isna(value) else f"{value:.3f}"


def _write_frame(path: Path, frame: pd.DataFrame, note: str, numbers: str = "%.9g") -> None:
    frame = frame.assign(note=note) if note else frame
    write_text(path, frame.map(spreadsheet_text).to_csv(index=False, float_format=numbers, lineterminator="\n"))


def _markdown(section: Section, first: bool) -> str:
    def text(value: str) -> str:
        # Underscores inside a word, and brackets that no parenthesis follows, are plain text already.
        return re.sub(r"[\\`*|<>&#$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(", r"\\\g<0>", " ".join(value.split()))

    lines = [
        "| " + " | ".join(map(text, row)) + " |"
        for row in (section.header, ["---"] * len(section.header), *section.rows)
    ]
    return "\n".join([f"{'#' if first else '##'} {text(section.title)}", "", *lines, "", text(section.caption), ""])


def _latex(section: Section) -> str:
    def text(value: str) -> str:
        return "".join(LATEX.get(character, character) for character in " ".join(value.split()))

    def line(row: list[str]) -> str:
        return "{}" + " & ".join(map(text, row)) + r" \\"  # the braces keep a leading [ or * from being an argument

    return "\n".join([
        r"% Needs \usepackage{booktabs,adjustbox}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{text(section.title)}. {text(section.caption)}}}",
        r"\begin{adjustbox}{max width=\textwidth}",
        rf"\begin{{tabular}}{{{'l' * len(section.header)}}}",
        r"\toprule", line(section.header), r"\midrule", *map(line, section.rows), r"\bottomrule",
        r"\end{tabular}", r"\end{adjustbox}", r"\end{table*}", "",
    ])  # fmt: skip
