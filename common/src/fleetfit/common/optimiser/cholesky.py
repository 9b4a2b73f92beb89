"""Cholesky factors of stacks of matrices, with numpy alone, which has no triangular solver."""

import numpy as np

from fleetfit.common.arrays import Floats

_BLOCK = 64
_LIFTS = (2e-7, 1e-5, 1e-3, 1.0)


def factorise(matrices: Floats) -> Floats:
    """Lifts the diagonals, in place: float32 products can leave a flat direction slightly negative."""
    diagonals = np.einsum("bii->bi", matrices)
    for lift in _LIFTS:
        diagonals += lift * diagonals + 1e-30
        try:
            return np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            continue
    return np.linalg.cholesky(matrices * np.eye(matrices.shape[1]))


class Solver:
    """Substitutes block by block, which takes a sixth of the work of inverting."""

    def __init__(self, matrices: Floats) -> None:
        self._factors = factorise(matrices)
        parts = [slice(start, start + _BLOCK) for start in range(0, matrices.shape[1], _BLOCK)]
        self._blocks = [(part, np.linalg.inv(self._factors[:, part, part])) for part in parts]

    def solve(self, vectors: Floats) -> Floats:
        """One vector for each matrix."""
        factors, solved = self._factors, vectors[:, :, None].copy()
        for part, inverse in self._blocks:
            known = factors[:, part, : part.start] @ solved[:, : part.start]
            solved[:, part] = inverse @ (solved[:, part] - known)
        for part, inverse in reversed(self._blocks):
            known = factors[:, part.stop :, part].mT @ solved[:, part.stop :]
            solved[:, part] = inverse.mT @ (solved[:, part] - known)
        return solved[:, :, 0]
