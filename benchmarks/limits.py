"""The processor's limit. As a script: the tiles a second at which each encoder's arithmetic would reach it, in fp32."""

import plain
import torch
from timing import seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from slidebag.devices import lease


def operations_a_second(device):
    """Of one large matrix product."""
    square = torch.rand(3072, 3072, device=device)
    return 2 * 3072**3 / seconds(lambda: (square @ square)[0, 0].item(), 5)


def operations_a_tile(network, side):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, side, side))
    return counter.get_total_flops()


if __name__ == "__main__":
    with lease(None, False) as cpu:
        peak = operations_a_second(cpu)
        for name, (build, resize) in plain.ENCODERS.items():
            work = operations_a_tile(build(), 224 if resize else 256)
            print(f"{name}: {work / 1e9:.1f} G operations a tile at {peak / 1e9:.0f} G/s, {peak / work:.1f} tiles/s")
