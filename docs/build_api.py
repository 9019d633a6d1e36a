"""Write api.md from the docstrings. Run `python docs/build_api.py` after changing one."""

import inspect
import re
import textwrap
from pathlib import Path

import nearkin

PAGE = Path(__file__).with_name("api.md")

GROUPS = {
    "Searching": "NearestNeighbors KDTree BallTree VALID_METRICS VALID_METRICS_SPARSE",
    "Predicting": "KNeighborsClassifier KNeighborsRegressor RadiusNeighborsClassifier "
    "RadiusNeighborsRegressor KNNClassifier KNNRegressor",
    "Tuning": "AutoKNNClassifier AutoKNNRegressor KNeighborsClassifierCV KNeighborsRegressorCV",
    "Diagnosing": "diagnose find_label_issues",
    "Graphs": "KNeighborsTransformer RadiusNeighborsTransformer kneighbors_graph "
    "radius_neighbors_graph sort_graph_by_row_values",
    "Outliers, gaps and recommendations": "LocalOutlierFactor KNNOutlierDetector KNNImputer "
    "KNNRecommender",
    "Rare classes": "SMOTE RandomOverSampler NeighborhoodCleaner",
    "Files": "read_table save load",
}

_HEAD = """<!-- Written by build_api.py from the docstrings. Edit those, not this page. -->
# API reference

Import every name from `nearkin`. A method that several classes share is described under the first.
Estimators also have what they inherit from scikit-learn, such as `get_params` and `set_params`.
`help(nearkin.NAME)` shows the same text, with any examples."""

_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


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


def _entry(name: str, described: dict[str, str]) -> list[str]:
    thing = getattr(nearkin, name)
    if isinstance(thing, dict):
        keys = ", ".join(f"`{key!r}`" for key in thing)
        return [f"A dict from each of {keys} to the [metrics](metrics.md) that it accepts."]
    if thing.__name__ != name:
        return [f"Another name for {_link(thing.__name__)}."]
    call = textwrap.fill(_call(name, thing), 96, subsequent_indent="    ")
    blocks = [f"```text\n{call}\n```", _markdown(inspect.getdoc(thing))]
    shared: dict[str, list[str]] = {}
    for member, text in _members(thing).items():
        if (first := described.setdefault(text, name)) == name:
            blocks.append(text)
        else:
            shared.setdefault(first, []).append(f"`{member}`")
    return blocks + [f"As in {_link(first)}: {', '.join(each)}." for first, each in shared.items()]


def _members(thing: object) -> dict[str, str]:
    """The text of each documented method and property that nearkin itself defines."""
    texts = {}
    for name in sorted(dir(thing), key=lambda name: (name != "fit", name)):
        if name.startswith("_"):
            continue
        member = getattr(thing, name)
        function = getattr(member, "fget", member)
        is_ours = (getattr(function, "__module__", None) or "").startswith("nearkin.")
        if is_ours and (doc := inspect.getdoc(member)):
            title = _call(name, member) if callable(member) else name
            texts[name] = f"#### `{title}`\n\n{_markdown(doc)}"
    return texts


def _call(name: str, function: object) -> str:
    """A signature without annotations, whose spelling varies between versions of NumPy."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def _markdown(docstring: str) -> str:
    """Turn a NumPy-style docstring's sections into tables, and leave out its examples."""
    summary, *sections = _SECTION.split(docstring)
    blocks = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title != "Examples":
            rows = map(_row, re.split(r"\n(?=\S)", body.strip()))
            blocks.append("\n".join([f"| {title} | Type | Notes |", "|---|---|---|", *rows]))
    return "\n\n".join(blocks)


def _row(item: str) -> str:
    head, _, notes = item.replace("|", r"\|").partition("\n")
    name, _, kind = head.partition(" : ")
    return f"| `{name}` | {kind} | {' '.join(notes.split())} |"


def _link(name: str) -> str:
    return f"[`{name}`](#{name.lower()})"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
