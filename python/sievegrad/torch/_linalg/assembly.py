"""Summing the matrices of finite elements into one sparse matrix."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _core
from .._analysis import Analysis, analyse
from .._dispatch import untraced
from .._layouts import Layout
from .._operations import check_dense, scatter
from .._pattern import Pattern


class Assembly:
    """Sums the matrices of finite elements into one of `size` rows, with no sorting per use.

    Each row of `unknowns` numbers those of one element. A negative number leaves that row and
    column of the element out, as for a value that is held at 0.
    """

    def __init__(self, unknowns: Tensor, size: int) -> None:
        check_dense("Assembly", unknowns)
        core = _core.Assembly(unknowns.cpu().numpy(), size)
        index = torch.from_numpy(np.stack(core.pattern.coordinates())).to(unknowns.device)
        #: The entries of every matrix, in the order of `values`.
        self.pattern = Pattern(index, (size, size))
        self._layout = Layout(self.pattern._edges, torch.sparse_coo, (size, size))
        self._unknowns, self._shape = unknowns.clone(), tuple(unknowns.shape)

        def toward(targets: _core.Tensor, bound: int) -> Analysis:
            rows = torch.from_numpy(targets.numpy()).to(unknowns.device)
            return analyse(torch.stack([rows, torch.zeros_like(rows)]), (bound + 1, 1))

        self._targets = [*map(toward, core._targets(), (size, self.pattern.nnz))]

    def values(self, elements: Tensor) -> Tensor:
        """The sum of the elements' matrices, `[elements, k, k]`, as values for `pattern`."""
        return self._summed(elements, (*self._shape, self._shape[1]))

    @untraced
    def matrix(self, elements: Tensor) -> Tensor:
        """The same as a coalesced COO tensor."""
        return self._layout.holding(self.values(elements))

    def vector(self, elements: Tensor) -> Tensor:
        """The sum of the elements' vectors, `[elements, k]`."""
        return self._summed(elements, self._shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Assembly, (self._unknowns, self.pattern.shape[0])

    def _summed(self, elements: Tensor, due: tuple[int, ...]) -> Tensor:
        check_dense("Assembly", elements)
        pairs = zip(elements.shape[::-1], due[::-1], strict=False)
        if elements.ndim > len(due) or any(size not in (1, own) for size, own in pairs):
            given = list(elements.shape)
            raise ValueError(f"Assembly: the elements have shape {given}, not {list(due)}")
        return scatter(self._targets[len(due) - 2], 0, elements.expand(due).reshape(-1))[:-1]
