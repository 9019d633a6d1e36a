"""How a record is listed in the schema."""

from typing import NamedTuple


class Saved(NamedTuple):
    """How one kind of record is written."""

    path: str  # Of its class, under `nearkin`. Loading imports only the classes that a file has.
    attributes: dict[str, str]  # For each field's name in a file, its name in the class.


def saved(path: str, same: str, **renamed: str) -> Saved:
    """`same` lists the fields that are named alike in files and in the class."""
    return Saved(path, {name: name for name in same.split()} | renamed)
