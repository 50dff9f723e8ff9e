import csv
import io
from pathlib import Path

from slidebag.commands.inputs import named_slides
from slidebag.errors import SlidebagError
from slidebag.files import write_text
from slidebag.plan.paths import workflow_root

CONFIG, SHEET = Path("config.yaml"), Path("samples.csv")


def start_project(folder: Path | None) -> None:
    if existing := [path for path in (CONFIG, SHEET) if path.exists()]:
        raise SlidebagError(f"{existing[0]} already exists. Move it away, or start in another folder.")
    if folder and not folder.is_dir():
        raise SlidebagError(f"{folder} is not a folder. Give --slides the folder that holds the slides.")
    sheet = io.StringIO()
    writer = csv.writer(sheet, lineterminator="\n")
    writer.writerow(["path", "label", "patient_id", "center"])
    if folder:  # "./" keeps a name that starts with = from being a formula
        paths = named_slides([folder]).values()
        writer.writerows([path if path.is_absolute() else f"./{path}", "", "", ""] for path in paths)
    else:
        writer.writerows(
            [["slides/first.svs", "tumor", "patient_1", ""], ["slides/second.svs", "normal", "patient_2", ""]]
        )
    write_text(SHEET, sheet.getvalue())
    write_text(CONFIG, (workflow_root() / "config" / "starter.yaml").read_text("utf-8"))
    print(f"Wrote {CONFIG} and {SHEET}. Fill in each slide's label and patient, then run: slidebag check {CONFIG}")
