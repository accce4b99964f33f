"""The sequential part of the block form, and the choice of its body.

For row j of a block, with margins m and coefficients a, both [rows, lanes]:

    u = step[j]  where sign[j] * m[j] <= threshold, else 0
    m = (1 - rate[j]) * m + gram[:, j] * u
    a = (1 - rate[j]) * a,  a[j] = u

Bodies subtract rate * m and never form 1 - rate, which float32 cannot hold for small rates. For the
same reason they return `lost`, which is 1 - the product of (1 - rate).
"""

from collections.abc import Callable

import torch
from torch import Tensor

# (margins, gram, signs, steps, rates, threshold) -> (a, lost). All are contiguous. `gram` is [groups,
# rows, rows] and symmetric, `lost` is [groups, 1, lanes], and the rest are [groups, rows, lanes].
# `rates` is None where nothing shrinks. `margins` may be overwritten.
Scan = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor | None, float], tuple[Tensor, Tensor]]


def choose_scan(backend: str) -> Scan:
    if backend == "triton":
        from torch_hw.loops.scan_triton import scan as triton_scan

        return triton_scan
    return _torch_scan


def _torch_scan(
    margins: Tensor, gram: Tensor, signs: Tensor, steps: Tensor, rates: Tensor | None, threshold: float
) -> tuple[Tensor, Tensor]:
    taken, lost = torch.zeros_like(margins), torch.zeros_like(margins[:, :1])
    for j in range(margins.shape[1]):
        row = slice(j, j + 1)
        u = torch.where(signs[:, row] * margins[:, row] <= threshold, steps[:, row], 0)
        if rates is not None:
            rate = rates[:, row]
            margins.addcmul_(margins, rate, value=-1)
            taken.addcmul_(taken, rate, value=-1)
            lost.addcmul_(1 - lost, rate)
        margins.addcmul_(gram[:, j, :, None], u)
        taken[:, row] = u
    return taken, lost
