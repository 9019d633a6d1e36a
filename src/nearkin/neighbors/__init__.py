"""What a search is asked for and what it finds, and choosing the one from measured rows."""

from nearkin.neighbors.records import (
    NO_RADII,
    TOLERANCE,
    Neighbors,
    Request,
    ask_again,
    assemble,
    copy_into,
    empty_neighbors,
    map_pages,
    starts_of,
)
from nearkin.neighbors.selection import displace, merge, select, selecting

__all__ = [
    "NO_RADII",
    "TOLERANCE",
    "Neighbors",
    "Request",
    "ask_again",
    "assemble",
    "copy_into",
    "displace",
    "empty_neighbors",
    "map_pages",
    "merge",
    "select",
    "selecting",
    "starts_of",
]
