"""A table's numbers as CSV, Markdown and LaTeX. Users' text stays text in all three."""

import re
from pathlib import Path

import pandas as pd

from slidebag.evaluation.summary import Summary
from slidebag.files import spreadsheet_text, write_json, write_text
from slidebag.graph.outputs import TableTask
from slidebag.report.sections import Section, sections
from slidebag.store import paths
from slidebag.store.paths import TABLES

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "Δ": r"$\Delta$", "β": r"$\beta$", "µ": r"$\mu$"}
LATEX |= {"ρ": r"$\rho$"} | {character: "\\" + character for character in "&%$#_{}"}


def write_table(table: TableTask, summary: Summary) -> None:
    parts, note = sections(table, summary), " ".join(table.notes)
    _write_frame(paths.predictions_path(table.name), summary.predictions)
    _write_frame(paths.validation_path(table.name), summary.validation)
    for path, frame, its_note in (
        (paths.centers_path(table.name), summary.centers, note),
        (paths.classes_path(table.name), summary.classes, note),
        (paths.ensembles_path(table.name), summary.ensembles, ""),
    ):
        path.unlink(missing_ok=True)
        if len(frame):
            _write_frame(path, frame, its_note)
    _write_frame(TABLES / f"{table.name}.csv", summary.cells, note, "%.6g")
    write_text(TABLES / f"{table.name}.md", "\n".join(map(_markdown, parts)))
    write_json(paths.sections_path(table.name), [vars(part) for part in parts])
    write_text(TABLES / f"{table.name}.tex", "\n".join(_latex(part) for part in parts if part.is_main))


def _write_frame(path: Path, frame: pd.DataFrame, note: str = "", numbers: str = "%.9g") -> None:
    frame = frame.assign(note=note) if note else frame
    write_text(path, frame.map(spreadsheet_text).to_csv(index=False, float_format=numbers, lineterminator="\n"))


def _markdown(section: Section) -> str:
    def text(value: str) -> str:
        # Underscores inside a word, and brackets that no parenthesis follows, are plain text already.
        return re.sub(r"[\\`*|<>&#$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(", r"\\\g<0>", " ".join(value.split()))

    lines = [
        "| " + " | ".join(map(text, row)) + " |"
        for row in (section.header, ["---"] * len(section.header), *section.rows)
    ]
    return "\n".join(
        [f"{'#' if section.is_main else '##'} {text(section.title)}", "", *lines, "", text(section.caption), ""]
    )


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
