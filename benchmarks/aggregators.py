"""aggregators.py FOLDER times an epoch of each aggregator, and gives its share of the arithmetic limit."""

import json
import sys
from pathlib import Path

import torch
from limits import operations_a_second
from timing import seconds
from torch.utils.flop_counter import FlopCounterMode

import slidebag
from slidebag.aggregators.base import AGGREGATORS
from slidebag.config.experiments import Stage
from slidebag.devices import lease
from slidebag.methods.base import METHODS
from slidebag.mil.bags import Bag, Bags
from slidebag.mil.optimizers import build_optimizer
from slidebag.mil.training import train_epoch


def epoch_of(model, training, arrays, device):
    optimizer, bags = (
        build_optimizer(model.parameter_groups(), training),
        Bags(lambda number: Bag.of([arrays[number]]), device, 1 << 40),
    )
    return lambda: train_epoch(model, optimizer, bags, [(number, number % 2) for number in range(len(arrays))])


def time_and_share(name, arrays, limit, device):
    training = Stage(METHODS.default, {"aggregator": name}).training
    epoch = epoch_of(slidebag.build_aggregator(name, 1024, 2).to(device), training, arrays, device)
    with FlopCounterMode(display=False) as counter:
        epoch()
    # Only matrix products count: torch takes a depthwise convolution's gradient for a dense one's.
    operations = sum(count for op, count in counter.get_flop_counts()["Global"].items() if "mm" in str(op))
    taken = seconds(epoch, 5)
    return taken, operations / limit / taken


if __name__ == "__main__":
    bags = [torch.load(path).numpy() for path in sorted(Path(sys.argv[1]).glob("*.pt"))]
    with lease(None, torch.cuda.is_available()) as leased:
        peak = operations_a_second(leased)
        print(json.dumps({name: time_and_share(name, bags, peak, leased) for name in AGGREGATORS}))
