"""Write api.md from the docstrings. Run `python docs/build_api.py` after changing one.

A parameter or attribute is described once. Other docstrings list its name over the words
"As in `Name`.", and the page repeats the description there.
"""

import inspect
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import nearkin
from nearkin.diagnosis import Diagnosis, Finding
from nearkin.estimators.explanation import Explanation, Explanations

PAGE = Path(__file__).with_name("api.md")

GROUPS = {
    "Searching": "NearestNeighbors KDTree BallTree VALID_METRICS VALID_METRICS_SPARSE",
    "Predicting": "KNeighborsClassifier KNeighborsRegressor RadiusNeighborsClassifier "
    "RadiusNeighborsRegressor KNNClassifier KNNRegressor",
    "Tuning": "AutoKNNClassifier AutoKNNRegressor KNeighborsClassifierCV KNeighborsRegressorCV",
    "Diagnosing": "diagnose find_label_issues Familiarity",
    "Graphs": "KNeighborsTransformer RadiusNeighborsTransformer kneighbors_graph "
    "radius_neighbors_graph sort_graph_by_row_values",
    "Outliers, gaps and recommendations": "LocalOutlierFactor KNNOutlierDetector KNNImputer "
    "KNNRecommender",
    "Rare classes": "SMOTE RandomOverSampler NeighborhoodCleaner",
    "Files": "read_table save load load_with_notes",
    "Errors": "ModelFileError UnsavableError TableError TableWarning",
    "Results": "Explanation Explanations Diagnosis Finding",
}

# Users are handed these, and never build or import one.
RESULTS = {each.__name__: each for each in (Explanation, Explanations, Diagnosis, Finding)}

_HEAD = """<!-- Written by build_api.py from the docstrings. Edit those, not this page. -->
# API reference

Import every name from `nearkin`, except the [results](#results), which are only returned.
`help(nearkin.NAME)` shows the docstring behind an entry, with any examples.

- A method that several classes share is described under the first.
- Unless a method says otherwise, `X` is rows with the columns that `fit` was given, and `y` is
  their classes or numbers.
- Attributes that end in `_` are there once the estimator is fitted.
- `fit`, `partial_fit`, `remove` and `calibrate` return the estimator.
- Estimators also have what they inherit from scikit-learn, such as `get_params`, `set_params` and a
  transformer's `fit_transform`."""

_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_POINTER = re.compile(r"As in `(\w+)`\.")


class Item(NamedTuple):
    """A parameter, an attribute, a result or an error."""

    kind: str
    description: str


def render() -> str:
    """Return the page's text."""
    contents = ["| Topic | Names |", "|---|---|"]
    entries: list[str] = []
    described: dict[str, str] = {}  # From a method's text to the class that it is under.
    for topic, names in GROUPS.items():
        contents.append(f"| {topic} | {', '.join(map(_link, names.split()))} |")
        entries.append(f"## {topic}")
        for name in names.split():
            entries += [f"### `{name}`", *_entry(name, described)]
    return "\n\n".join([_HEAD, "\n".join(contents), *entries]) + "\n"


def lookup(name: str) -> object:
    return RESULTS.get(name) or getattr(nearkin, name)


def sections(thing: object) -> dict[str, dict[str, Item]]:
    """Return the items under each heading of a NumPy-style docstring, but for its examples."""
    _, *parts = _SECTION.split(inspect.getdoc(thing))
    return {
        title: _items(title, body)
        for title, body in zip(parts[::2], parts[1::2], strict=True)
        if title != "Examples"
    }


def parameters(function: object) -> dict[str, inspect.Parameter]:
    """Return a function's parameters, under the names that a docstring gives them."""
    listed = inspect.signature(function).parameters.values()
    return {
        "**" * (each.kind is each.VAR_KEYWORD) + each.name: each
        for each in listed
        if each.name != "self"
    }


def members(thing: object) -> dict[str, object]:
    """Return the public methods and properties that nearkin itself defines, `fit` first."""
    found = {}
    for name in sorted(dir(thing), key=lambda name: (name != "fit", name)):
        if name.startswith("_") or name.endswith("_"):  # The latter are listed as attributes.
            continue
        member = getattr(thing, name)
        module = getattr(getattr(member, "fget", member), "__module__", None) or ""
        if module.startswith("nearkin."):
            found[name] = member
    return found


def _items(title: str, body: str) -> dict[str, Item]:
    items = {}
    for text in re.split(r"\n(?=\S)", body.strip()):
        head, _, rest = text.partition("\n")
        names, _, kind = head.partition(" : ")
        item = Item(kind.partition(", default=")[0], " ".join(rest.split()))
        pointer = _POINTER.fullmatch(item.description)
        for name in names.split(", "):
            items[name] = sections(lookup(pointer[1]))[title][name] if pointer else item
    return items


def _entry(name: str, described: dict[str, str]) -> list[str]:
    thing = lookup(name)
    if isinstance(thing, dict):
        keys = ", ".join(f"`{key!r}`" for key in thing)
        return [f"A dict from each of {keys} to the [metrics](metrics.md) that it accepts."]
    if thing.__name__ != name:
        return [f"Another name for {_link(thing.__name__)}."]
    if name in GROUPS["Errors"].split():
        return [f"A `{thing.__base__.__name__}`. {inspect.getdoc(thing)}"]
    blocks = [_markdown(thing)]
    if name not in RESULTS:
        call = textwrap.fill(_call(name, thing), 96, subsequent_indent="    ")
        blocks.insert(0, f"```text\n{call}\n```")
    shared: dict[str, list[str]] = {}
    for title, member in members(thing).items():
        heading = _call(title, member) if callable(member) else title
        text = f"#### `{heading}`\n\n{_markdown(member)}"
        if (first := described.setdefault(text, name)) == name:
            blocks.append(text)
        else:
            shared.setdefault(first, []).append(f"`{title}`")
    return blocks + [f"As in {_link(first)}: {', '.join(each)}." for first, each in shared.items()]


def _call(name: str, function: object) -> str:
    """A signature without annotations, whose spelling varies between versions of NumPy."""
    bare = [each.replace(annotation=each.empty) for each in parameters(function).values()]
    return f"{name}{inspect.Signature(bare)}"


def _markdown(thing: object) -> str:
    """Return a docstring with its sections as tables. Defaults are left to the signature."""
    blocks = [_SECTION.split(inspect.getdoc(thing))[0].strip()]
    for title, items in sections(thing).items():
        names = parameters(thing) if title == "Parameters" else items
        rows = [(title, "Type", "Description"), *((f"`{name}`", *items[name]) for name in names)]
        if not any(item.kind for item in items.values()):
            rows = [(name, description) for name, _, description in rows]
        rows.insert(1, ("---",) * len(rows[0]))
        blocks.append("\n".join(map(_row, rows)))
    return "\n\n".join(blocks)


def _row(cells: tuple[str, ...]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _link(name: str) -> str:
    return f"[`{name}`](#{name.lower()})"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
