"""The layout that lets one vector hold the same column of many rows."""

from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, aligned_zeros
from nearkin.simd import LANES, natural, smaller, transpose

# The most rows that any CPU scans at once. The layout is the same on all of them.
BLOCK_ROWS = 64


def padded(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS) * BLOCK_ROWS


def padded_words(n_words: int) -> int:
    return -(-n_words // LANES) * LANES


def empty_panels(n_rows: int, like: Array) -> Array:
    """Return zeros shaped (groups, words, LANES) for rows of the same words as `like`."""
    return aligned_zeros((padded(n_rows) // LANES, like.shape[1], LANES), like.dtype)


@kernel
def write_panels(panels: Array, first_row: int, words: Array) -> None:
    """Store rows from `first_row`, which is a multiple of LANES."""
    for first in range(0, len(words), LANES):
        flip(words[first : first + LANES], panels[natural(first_row + first) // LANES])


@inline
def flip(source: Array, target: Array) -> None:
    """Write the transpose of a table to the corner of another."""
    (height, width), step = source.shape, target.shape[1]
    if height < LANES or width < LANES:
        for row in range(height):
            for column in range(width):
                target[column, row] = source[row, column]
        return
    for down in range(0, height, LANES):
        for across in range(0, width, LANES):  # The last square overlaps the one before.
            top, left = smaller(down, height - LANES), smaller(across, width - LANES)
            transpose(source, top * width + left, width, target, left * step + top, step)


@kernel
def scatter_rows(words: Array, places: Array, panels: Array) -> None:
    """Store each row at its place, unless that is negative."""
    for row, place in enumerate(places):
        for word in range(words.shape[1] * (place >= 0)):
            panels[natural(place) // LANES, word, natural(place) % LANES] = words[row, word]
