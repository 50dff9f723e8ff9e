"""Assigning patients to parts at random, stratified, and never taking back an answer."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from slidebag.cohorts.samples import Sample
from slidebag.errors import SlidebagError
from slidebag.files import read_json, write_json
from slidebag.naming.spelling import folded, patient_key
from slidebag.records import digest

NOT_A_FILE = re.compile(r"fold \d+ of \d+.*|.* held out|\d+% test split|column .*|.*fold \d+", re.IGNORECASE)


class Ledger:
    """No rule without memory is both exactly stratified and stable, so the answers are kept in a file.

    A known patient stays put, and a new one joins the part that is shortest of their stratum.
    """

    def __init__(self, path: Path, seed: int, strata: Callable[[Sequence[str]], dict[str, str]]) -> None:
        self.path, self.seed, self.strata = path, seed, strata
        try:
            self.assignments: dict[str, dict[str, str]] = read_json(path) if path.exists() else {}
        except ValueError as error:
            raise SlidebagError(f"{path} is damaged. Restore it, or delete it to split afresh.") from error

    def entry(self, purpose: str) -> dict[str, str]:
        return self.assignments.setdefault(f"{purpose}, seed {self.seed}", {})

    def assign(
        self, purpose: str, samples: list[Sample], shares: dict[str, float], salt: str | None = None
    ) -> dict[str, list[Sample]]:
        """`purpose` names the entry. `salt` takes its place in shuffling the patients."""
        entry = self.entry(purpose)
        known = {patient_key(name): part for name, part in entry.items()}
        labels, strata = defaultdict(set), self.strata([sample.label for sample in samples])
        for sample in samples:
            labels[folded(sample.patient)].add(strata[sample.label])
        parts = {name: part for name in labels if (part := entry.get(name) or known.get(patient_key(name)))}
        counts = Counter((frozenset(labels[patient]), part) for patient, part in parts.items())
        sizes = Counter(parts.values())
        for patient in sorted(
            labels.keys() - parts.keys(), key=lambda name: digest([self.seed, salt or purpose, name])
        ):
            stratum = frozenset(labels[patient])
            total = 1 + sum(counts[stratum, part] for part in shares)
            need = {
                part: (not counts[stratum, part], share * total - counts[stratum, part], -sizes[part])
                for part, share in shares.items()
            }
            entry[patient] = parts[patient] = max(need, key=need.__getitem__)
            counts[stratum, parts[patient]] += 1
            sizes[parts[patient]] += 1
        return {part: [sample for sample in samples if parts[folded(sample.patient)] == part] for part in shares}

    def follow_rename(self, prefix: str, file: str, in_use: Collection[str], samples: list[Sample]) -> None:
        """A file without an entry takes over that of a file which is gone, if most of their patients are the same."""
        suffix = f", seed {self.seed}"
        if prefix + file + suffix in self.assignments:
            return
        patients, overlaps = {patient_key(sample.patient) for sample in samples}, {}
        for title, entry in self.assignments.items():
            name = title.removeprefix(prefix).removesuffix(suffix)
            if title == prefix + name + suffix and name not in in_use and not NOT_A_FILE.fullmatch(name):
                assigned = set(map(patient_key, entry))
                overlaps[title] = len(assigned & patients) / max(1, len(assigned | patients))
        if max(overlaps.values(), default=0) > 0.5:
            self.assignments[prefix + file + suffix] = self.assignments.pop(max(overlaps, key=overlaps.__getitem__))

    def save(self) -> None:
        if self.assignments:
            write_json(self.path, self.assignments)
