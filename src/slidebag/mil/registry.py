"""Aggregators by name."""

from collections.abc import Callable

from slidebag.mil.abmil import ABMIL
from slidebag.mil.clam import ClamSB
from slidebag.mil.contract import Aggregator
from slidebag.mil.dsmil import DSMIL
from slidebag.mil.dtfd import DTFD
from slidebag.mil.pooling import Pooling
from slidebag.mil.transmil import TransMIL
from slidebag.plan.specs import Head

AGGREGATORS: dict[str, Callable[[Head, int, int], Aggregator]] = {
    "mean": Pooling,
    "max": Pooling,
    "abmil": ABMIL,
    "clam_sb": ClamSB,
    "dsmil": DSMIL,
    "transmil": TransMIL,
    "dtfd": DTFD,
}


def build_aggregator(head: Head, features: int, classes: int) -> Aggregator:
    return AGGREGATORS[head.aggregator](head, features, classes)
