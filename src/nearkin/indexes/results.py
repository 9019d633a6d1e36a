"""Collecting the answers that threads find for blocks of queries."""

import numpy as np

from nearkin.indexes.base import check_result_fits
from nearkin.neighbors import Neighbors, Request, assemble, copy_into, empty_neighbors
from nearkin.runtime.memory import Array

# `verify` keeps kernels in bounds, but cannot afford to check that a file's codes suit its rows.
DAMAGED = "The model's index is damaged. Restore its file, or fit it again."


class Results:
    """Holds answers in place if their size is known, or else to be joined."""

    def __init__(self, n_queries: int, request: Request) -> None:
        self.n_queries, self.request, self.size = n_queries, request, 0
        self.pieces: list[tuple[Array, Neighbors]] = []
        self.fixed = None if request.ragged else empty_neighbors(np.full(n_queries, request.k))

    def add(self, numbers: Array, piece: Neighbors) -> None:
        if self.fixed is None:
            self.size += len(piece.rows)
            check_result_fits(self.size / 2, self.request)  # The pieces are in memory already.
            self.pieces.append((numbers, piece.copy()))
        elif len(piece.rows) != len(numbers) * self.request.k:
            raise ValueError(DAMAGED)  # The gaps would be read as row numbers.
        else:
            copy_into(self.fixed, numbers * self.request.k, piece)

    def whole(self) -> Neighbors:
        return self.fixed or assemble(self.n_queries, self.pieces)
