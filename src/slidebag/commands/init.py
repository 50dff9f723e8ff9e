from pathlib import Path

from slidebag.commands.inputs import named_slides
from slidebag.errors import SlidebagError
from slidebag.files import write_csv, write_text
from slidebag.naming.slide_files import stem
from slidebag.store.paths import workflow_root

CONFIG, SHEET = Path("config.yaml"), Path("samples.csv")
EXAMPLES = [["slides/first.svs", "tumor", "patient_1", ""], ["slides/second.svs", "normal", "patient_2", ""]]


def start_project(folder: Path | None) -> None:
    if existing := [path for path in (CONFIG, SHEET) if path.exists()]:
        raise SlidebagError(f"{existing[0]} already exists. Move it away, or start in another folder.")
    if folder and not folder.is_dir():
        raise SlidebagError(f"{folder} is not a folder. Give --slides the folder that holds the slides.")
    slides = named_slides([folder]) if folder else {}
    # "./" keeps a name that starts with = or - from looking like a formula
    rows = [[str(path) if path.is_absolute() else f"./{path}", "", "", ""] for path in slides.values()]
    rows = [["path", "label", "patient_id", "center"], *(rows or EXAMPLES)]
    if own_names := {path: name for name, path in slides.items() if name != stem(path.name)}:  # of DICOM series
        ids = ["slide_id", *(own_names.get(path, "") for path in slides.values())]
        rows = [[*row, name] for row, name in zip(rows, ids, strict=True)]
    write_csv(SHEET, rows)
    write_text(CONFIG, (workflow_root() / "config" / "starter.yaml").read_text("utf-8"))
    print(f"Wrote {CONFIG} and {SHEET}. Fill in each slide's label and patient, then run: slidebag check {CONFIG}")
