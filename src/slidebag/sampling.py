"""What the statistics of all targets share."""

import numpy as np

# Under cross-validation two patients each shape the other's prediction, which up to doubles the variance that a
# statistic of finished predictions sees. On noise it does double it.
CROSSED_VARIANCE = 2


def ratio(above: np.ndarray, below: np.ndarray, undefined: float) -> np.ndarray:
    return np.divide(above, below, out=np.full(above.shape, undefined), where=below > 0)
