"""Folds of whole centres, each with its share of every stratum as far as the centres allow."""

from collections import Counter, defaultdict

from slidebag.cohorts.ledger import Ledger
from slidebag.cohorts.samples import Sample
from slidebag.config.schema import CohortConfig
from slidebag.errors import SlidebagError, listing
from slidebag.naming.spelling import value_key
from slidebag.records import digest


def tested_by_center(config: CohortConfig, samples: list[Sample], ledger: Ledger, usual: int) -> list[list[Sample]]:
    """Each fold's test slides. A centre keeps the fold that it once got. There are `usual` folds, if there can be."""
    if lost := [sample.id for sample in samples if not sample.center]:
        raise SlidebagError(
            f"{config.samples}: `group_folds` needs every slide's centre, but {listing(lost, 10)} have none. Fill in "
            "the `center` column, name yours under `columns`, or list those slides under `exclude`."
        )
    groups, strata = _linked(samples), ledger.strata([sample.label for sample in samples])
    sizes = [Counter(stratum for _, stratum in {(s.patient, strata[s.label]) for s in group}) for group in groups]
    count = _fold_count(config, sizes, usual)
    entry, total = ledger.entry(f"{count} folds by centre"), sum(sizes, Counter[str]())
    names = [sorted({value_key(sample.center) for sample in group}) for group in groups]
    held = {str(number): Counter[str]() for number in range(1, count + 1)}

    def urgency(number: int) -> tuple:
        """Known centres first, and then those with the largest share of some stratum."""
        share = max(size / total[stratum] for stratum, size in sizes[number].items())
        return entry.keys().isdisjoint(names[number]), -share, digest([ledger.seed, names[number]])

    for number in sorted(range(len(groups)), key=urgency):
        own = sizes[number]
        # A fold that lacks one of its strata; else the one in which it adds least to the squared shares.
        costs = {
            fold: (
                -sum(not has[stratum] for stratum in own),
                sum(size * has[stratum] / total[stratum] ** 2 for stratum, size in sorted(own.items())),
                has.total(),
            )
            for fold, has in held.items()
        }
        fold = next((entry[name] for name in names[number] if name in entry), min(costs, key=costs.__getitem__))
        entry |= dict.fromkeys(names[number], fold)
        held[fold] += own
    return [[sample for sample in samples if entry[value_key(sample.center)] == fold] for fold in held]


def _linked(samples: list[Sample]) -> list[list[Sample]]:
    """The slides of each centre. Centres that share a patient count as one."""
    leader = {sample.center: sample.center for sample in samples}
    first: dict[str, str] = {}
    for sample in samples:
        own, other = leader[sample.center], leader[first.setdefault(sample.patient, sample.center)]
        if own != other:
            leader = {center: other if led == own else led for center, led in leader.items()}
    groups = defaultdict(list)
    for sample in samples:
        groups[leader[sample.center]].append(sample)
    return list(groups.values())


def _fold_count(config: CohortConfig, sizes: list[Counter[str]], usual: int) -> int:
    spread = Counter(stratum for own in sizes for stratum in own) if config.target.has_classes else Counter()
    limits = {"the cohort has": len(sizes)} | {f"the class '{name}' is at": count for name, count in spread.items()}
    scarce = min(limits, key=limits.__getitem__)
    most = limits[scarce]
    if most < (config.folds or 2):
        remedy = f"Set `folds: {most}`." if most > 1 else "Add another centre's slides, or remove `group_folds`."
        raise SlidebagError(
            f"{config.samples}: with `group_folds` each fold tests other centres, but {scarce} only {most} (centres "
            f"that share a patient count as one). {remedy}"
        )
    return config.folds or min(usual, most)
