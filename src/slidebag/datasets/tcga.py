"""TCGA's diagnostic slides and their labels, from the GDC's API."""

import json
import re
from pathlib import Path
from typing import Any

from slidebag.datasets.catalogue import Catalogue, ListedSlide
from slidebag.datasets.transfer import Remote, get
from slidebag.errors import SlidebagError
from slidebag.files import read_json, write_json

API = "https://api.gdc.cancer.gov"
PROJECTS = {"tcga_brca": ["TCGA-BRCA"], "tcga_nsclc": ["TCGA-LUAD", "TCGA-LUSC"]}
BREAST_SUBTYPES = {"infiltrating duct carcinoma, nos": "IDC", "lobular carcinoma, nos": "ILC"}
FILE_FIELDS = "file_id,file_name,file_size,md5sum"
CASE_FIELDS = "submitter_id,project.project_id,diagnoses.primary_diagnosis,diagnoses.diagnosis_is_primary_disease"
PAGE = 500


def tcga(name: str, folder: Path, online: bool, mirror: str | None) -> Catalogue:
    """An existing copy has no labels in it, so they are asked for once, and kept beside it."""
    api, saved = (mirror or API).rstrip("/"), folder / f"gdc_{name}.json"
    if online or not saved.exists():
        slides = {"cases.project.project_id": PROJECTS[name], "experimental_strategy": ["Diagnostic Slide"]}
        files = _search(f"{api}/files", slides | {"data_format": ["SVS"], "access": ["open"]}, FILE_FIELDS, "file_id")
        cases = _search(f"{api}/cases", {"project.project_id": PROJECTS[name]}, CASE_FIELDS, "submitter_id")
        write_json(saved, {"files": files, "cases": cases})
    listed = read_json(saved)
    labels = {case["submitter_id"]: _label(name, case) for case in listed["cases"]}
    files = [file for file in listed["files"] if re.fullmatch(r"TCGA-\w\w-\w{4}-[\w.-]+\.svs", file["file_name"])]
    catalogue, contents = Catalogue([]), set()
    for file in sorted(files, key=lambda file: file["file_name"]):
        file_name, patient = file["file_name"], file["file_name"][:12]
        if labels.get(patient) and file["md5sum"] not in contents:
            contents.add(file["md5sum"])
            catalogue.entries.append(ListedSlide(file_name, labels[patient], patient, center=patient[5:7]))
            url, path = f"{api}/data/{file['file_id']}", Path("slides", file_name)
            catalogue.remotes[file_name.lower()] = Remote(url, path, int(file["file_size"]), file["md5sum"])
    if others := len(listed["files"]) - len(catalogue.entries):
        catalogue.remarks.append(f"{others} slides are left out: they have another diagnosis, or repeat another slide.")
    return catalogue


def _label(name: str, case: dict[str, Any]) -> str:
    """A breast case can also list earlier or later cancers, so only the diagnosis of its primary disease counts."""
    if name == "tcga_nsclc":
        return case["project"]["project_id"].removeprefix("TCGA-")
    diagnoses = case.get("diagnoses", [])
    primary = [each for each in diagnoses if str(each.get("diagnosis_is_primary_disease")).lower() == "true"]
    found = {BREAST_SUBTYPES.get(str(each.get("primary_diagnosis")).lower(), "") for each in primary or diagnoses}
    return found.pop() if len(found) == 1 else ""


def _search(url: str, wanted: dict[str, list[str]], fields: str, order: str) -> list[dict[str, Any]]:
    clauses = [{"op": "in", "content": {"field": field, "value": values}} for field, values in wanted.items()]
    query = {
        "filters": json.dumps({"op": "and", "content": clauses}),
        "fields": fields,
        "sort": f"{order}:asc",
        "size": PAGE,
    }
    hits: list[dict[str, Any]] = []
    while True:
        try:
            data = get(url, **query, **{"from": len(hits)}).json()["data"]
            hits += data["hits"]
            if len(hits) >= data["pagination"]["total"]:
                return hits
            if not data["hits"]:
                raise ValueError("a page came back empty")
        except (ValueError, KeyError, TypeError) as error:
            raise SlidebagError(f"{url} did not answer as the GDC's API does ({error!r}). Try again later.") from error
