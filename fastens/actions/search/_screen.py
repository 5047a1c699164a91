"""What a catalogue prepares once, for every search to share: whichever rough copies suit its size."""

import math

import numpy as np

from fastens._runtime import Array, State
from fastens.actions.search._coarse import Coarse
from fastens.actions.search._codes import BLOCK, Codes, Frame
from fastens.actions.search._scan import Rows
from fastens.actions.search._small import MOST_ENTRIES, Columns
from fastens.kernels.simd import padded

_DIMS = range(2, 1025)  # beyond, sums that fit in int16 are too rough to rule out anything
_COARSE_DIMS = range(24, 257)
_COARSE_FROM = 2**21  # entries; fewer come quickly enough from the cache


class Screen(State):
    frame: Frame
    columns: Columns
    codes: Codes
    coarse: Coarse
    weight_limit: float  # with weights of this norm, by Cauchy–Schwarz, each row's sum fits in int16
    in_order: Array

    def __init__(self, features: Array) -> None:
        count, dim = features.shape
        small = count > 8 and padded(count, BLOCK) * dim <= MOST_ENTRIES
        coded = not small and count >= BLOCK and dim in _DIMS
        coarse = dim in _COARSE_DIMS and features.size >= _COARSE_FROM
        super().__init__(
            weight_limit=0.0,
            frame=Frame(dim),
            in_order=np.zeros(0, np.int64),
            columns=Columns(features[: count * small]),
            codes=Codes(count * coded, dim),
            coarse=Coarse(count * coarse, dim),
        )
        if coded:
            rows, work = Rows(features), np.zeros((BLOCK, padded(dim)))
            self.frame.fit(rows, work)
            self.codes.encode(rows, self.frame, self.in_order, count, math.sqrt(32767), work)
            self.weight_limit = 32767 / self.codes.norm - 0.5 * math.sqrt(dim)
            self.coarse.encode(rows, self.frame, self.codes.norm, self.weight_limit, work)
