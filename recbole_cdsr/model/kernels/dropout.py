"""Dropout that draws one number for a whole mask."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from recbole_cdsr.data.randomness import seeded_words
from recbole_cdsr.model.kernels.choice import is_plain

_STRETCH = 2**21


@lru_cache(maxsize=8)
def _long_mask(dropped: float, dtype: torch.dtype) -> Tensor:
    """A constant of two stretches, so that one may start anywhere in the first. All layers share its 16 MB."""
    draws = np.random.default_rng(0).random(2 * _STRETCH, dtype=np.float32)
    return torch.from_numpy(draws >= dropped).to(dtype).div_(1 - dropped)


class Dropout(nn.Dropout):
    """Its mask is a random stretch of one long mask, which costs nothing to draw or to keep for the backward pass."""

    def forward(self, x: Tensor) -> Tensor:
        if self._is_fast(x):
            return x * self._mask(x)
        return super().forward(x)

    def added_to(self, residual: Tensor, x: Tensor) -> Tensor:
        """`residual + dropout(x)` in one pass."""
        if self._is_fast(x):
            return torch.addcmul(residual, x, self._mask(x))
        return residual + super().forward(x)

    def _is_fast(self, x: Tensor) -> bool:
        return self.training and self.p > 0 and x.is_cpu and not is_plain()

    def _mask(self, x: Tensor) -> Tensor:
        long_mask = _long_mask(self.p, x.dtype)
        missing = x.numel()
        starts = seeded_words(missing // _STRETCH + 1) % _STRETCH
        parts = []
        for start in starts.tolist():
            length = min(missing, _STRETCH)
            parts.append(long_mask[start : start + length])
            missing -= length
        mask = parts[0] if len(parts) == 1 else torch.cat(parts)  # one part is a view, and takes no memory
        return mask.view(x.shape)
