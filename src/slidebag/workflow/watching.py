"""Running Snakemake with its output in a log, and showing the user what matters of it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

from rich.box import SIMPLE_HEAD
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from slidebag.errors import listing
from slidebag.files import read_json
from slidebag.store.paths import LOGS, PROGRESS, REPORT, TABLES, sections_path
from slidebag.workflow.board import Board, duration
from slidebag.workflow.status import STARTED, WATCHED

LOG = LOGS / "snakemake.log"
LOOK_SECONDS, LINE_SECONDS = 0.25, 60
MOST_JOBS, MOST_ROWS = 8, 16  # that are shown


class Watcher:
    """Until jobs start, Snakemake's output is held back. If none do, as in a dry run, it is the answer."""

    def __init__(self, command: Sequence[str]) -> None:
        self.command, self.console = command, Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.board: Board | None = None
        self.errors: list[str] = []  # that the workflow has explained, and that are left to the caller
        self._held: list[str] = []
        self._is_interrupted = False

    def run(self) -> int:
        with ExitStack() as self._open:
            file = self._open.enter_context(tempfile.NamedTemporaryFile("a"))  # a pipe would break with this process
            self._output = self._open.enter_context(Path(file.name).open(encoding="utf-8", errors="replace"))
            self.process = subprocess.Popen(self.command, stderr=file, env=os.environ | {WATCHED: "1"})
            while self.process.poll() is None:
                try:
                    self._look()
                    with suppress(subprocess.TimeoutExpired):
                        self.process.wait(LOOK_SECONDS)
                except KeyboardInterrupt:  # Snakemake gets the first one too, and needs time to cancel its jobs
                    if self._is_interrupted:
                        self.process.kill()
                    self._is_interrupted = True
            self._look()
        self._conclude()
        return self.process.returncode

    def _look(self) -> None:
        for line in self._whole_lines():
            if line.startswith(STARTED) and not self.board:
                self._begin(Path(line.removeprefix(STARTED).rstrip("\n")))
            elif line.startswith("Error: "):
                self.errors.append(line.removeprefix("Error: ").rstrip())
            elif line.startswith("Note: "):
                self._say(line.rstrip())
            if self.board:
                self._log.write(line)
            elif not line.startswith(("Error: ", "Note: ")):
                self._held.append(line)
        if not self.board:
            return
        self.board.look()
        if self._live:
            self._live.update(_picture(self.board), refresh=True)
        elif self.board.elapsed >= self._next_line:
            self._next_line += LINE_SECONDS
            doing = "; ".join(map(self.board.doing, list(self.board.running)[:3]))
            self._say(f"{self.board.summary()}. {doing}".strip())

    def _whole_lines(self) -> Iterator[str]:
        while (start := self._output.tell(), line := self._output.readline())[1]:
            if not line.endswith("\n") and self.process.returncode is None:
                self._output.seek(start)
                return
            yield line

    def _begin(self, project: Path) -> None:
        self.board, self._next_line = Board(project), LINE_SECONDS
        self._open.callback(shutil.rmtree, project / PROGRESS, ignore_errors=True)
        self._log: TextIO = self._open.enter_context((project / LOG).open("w", 1, "utf-8"))
        self._log.writelines(self._held)
        count = len(self.board.schedule.jobs)
        self._say(f"Running {count} job{'s' * (count != 1)}. Snakemake's output is in {self._shown(LOG)}.")
        live = Live(console=self.console, auto_refresh=False, transient=True)
        self._live = self._open.enter_context(live) if self.console.is_terminal else None

    def _conclude(self) -> None:
        if not self.board:
            if not self.process.returncode and any(line.startswith("Nothing to be done") for line in self._held):
                self._say("Nothing to be done: all that was asked for is up to date.")
            elif not self.errors:
                sys.stderr.writelines(self._held)
        elif self.process.returncode:
            done = f"{len(self.board.done)} of {len(self.board.schedule.jobs)} jobs"
            self._say(f"Stopped after {done}. Their work is kept, and the same command goes on from there.")
            if not self.errors:
                self._say(f"{self._shown(LOG)} says why.")
        else:
            self._show_results(self.board)

    def _show_results(self, board: Board) -> None:
        tables, results = board.schedule.tables, board.schedule.results
        if tables:
            self.console.print(_main_table(read_json(board.project / sections_path(tables[0]))[0]))
        self._say(f"Finished in {duration(board.elapsed)}.")
        made = defaultdict(list)
        for path in [*(TABLES / f"{name}.csv" for name in tables), *map(Path, results)]:
            made[path.parent].append(path)
        for folder in (folder for folder in made if folder != REPORT.parent):
            self._say(f"{folder.name.title()}: {listing(map(self._shown, made[folder]), 1)}")
        if str(REPORT) in results:
            self._say(f"Report: {self._shown(REPORT)}")

    def _shown(self, path: Path) -> str:
        assert self.board
        return os.path.relpath(self.board.project / path)

    def _say(self, line: str) -> None:
        self.console.print(line, soft_wrap=True)


def _picture(board: Board) -> Group:
    lines = list(map(board.doing, sorted(board.running)))
    if len(lines) > MOST_JOBS:
        lines[MOST_JOBS:] = [f"and {len(lines) - MOST_JOBS} more"]
    left = board.seconds_left()
    share = board.elapsed / (board.elapsed + left) if left is not None else 0
    jobs = (Text(f"  {line}", no_wrap=True, overflow="ellipsis") for line in lines)
    return Group(ProgressBar(1, share, width=60), Text(f" {board.summary()}"), *jobs)


def _main_table(section: dict) -> Table:
    header, *rows = section["gist"]
    more = f"and {len(rows) - MOST_ROWS} more rows" if len(rows) > MOST_ROWS else ""
    columns = (Column(Text(name), overflow="fold") for name in header)
    table = Table(*columns, title=Text(section["title"]), caption=more, box=SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for row in rows[:MOST_ROWS]:
        table.add_row(*map(Text, row))
    return table
