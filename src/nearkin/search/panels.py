"""The layout that lets one vector hold the same column of many rows."""

from nearkin.runtime.compiler import kernel
from nearkin.runtime.memory import Array, aligned_zeros
from nearkin.simd import LANES, natural

# The most rows that any CPU scans at once. The layout is the same on all of them.
BLOCK_ROWS = 64


def padded(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS) * BLOCK_ROWS


def padded_words(n_words: int) -> int:
    return -(-n_words // LANES) * LANES


def empty_panels(n_rows: int, like: Array) -> Array:
    """Return zeros shaped (groups, words, LANES) for rows of the same words as `like`."""
    return aligned_zeros((padded(n_rows) // LANES, like.shape[1], LANES), like.dtype)


def write_panels(panels: Array, first_row: int, words: Array) -> None:
    """Store rows from `first_row`, which is a multiple of LANES."""
    group, (whole, rest) = first_row // LANES, divmod(len(words), LANES)
    grouped = words[: whole * LANES].reshape(whole, LANES, words.shape[1])
    panels[group : group + whole] = grouped.transpose(0, 2, 1)
    if rest:
        panels[group + whole, :, :rest] = words[-rest:].T


@kernel
def scatter_rows(words: Array, places: Array, panels: Array) -> None:
    """Store each row at its place, unless that is negative."""
    for row, place in enumerate(places):
        for word in range(words.shape[1] * (place >= 0)):
            panels[natural(place) // LANES, word, natural(place) % LANES] = words[row, word]
