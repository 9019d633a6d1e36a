"""The schema, the classes and the files on record agree, and each failure says what to do."""

import copy
import dataclasses
import hashlib

import forgery
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_equal
from write_fixtures import FILES, SCATTERED, STALE, label, uniform

import nearkin
from nearkin._runtime.record import Record
from nearkin.index.base import Index
from nearkin.storage import container, migration, schema
from nearkin.storage.files import load_with_notes

ROWS = uniform("layouts", 150, 8)


def read(file):
    with open(file, "rb") as opened:
        return container.read(opened, mapped=False)


@pytest.fixture(scope="module")
def on_file():
    """Every record of the fixtures once migrated, except those in outdated caches."""
    found = []
    for path in FILES:
        for file in forgery.files_of(path):
            header = migration.upgrade(read(file)).header
            for name, fields, *layout in forgery.records(header):
                is_outdated = label(path) in STALE or layout < [schema.LAYOUTS.get(name, 0)]
                if not (layout and is_outdated):
                    found.append((label(path), name, fields))
    return found


# Records and their fields


def check_entry(name):
    kind, listed = schema.record_class(name), list(schema.RECORDS[name].attributes.values())
    held = [field.name for field in dataclasses.fields(kind)]
    for attribute in held:
        assert listed.count(attribute) == 1, (
            f"{kind.__name__}.{attribute} must be in the schema's entry for {name!r}, once. If it "
            f"was renamed, keep its name in files: old_name={attribute}."
        )
    for attribute in listed:
        assert attribute in held, (
            f"The schema's entry for {name!r} has {attribute}, which {kind.__name__} lacks. Take "
            "it out, and drop it from older files in a step of storage/migration.py."
        )


def check_fields_are_known(where, name, fields):
    cure = (
        "A name in files never changes: restore it in the schema, or convert it in a step of "
        "storage/migration.py. For a part of an index, raise its number in LAYOUTS."
    )
    assert name in schema.RECORDS, f"{where} has a record called {name!r}. {cure}"
    for field in fields:
        assert field in schema.RECORDS[name].attributes, f"{where} has {name}.{field}. {cure}"


def check_absent_fields_have_defaults(where, name, fields):
    held = {field.name: field for field in dataclasses.fields(schema.record_class(name))}
    for field, attribute in schema.RECORDS[name].attributes.items():
        if field not in fields:
            assert name not in schema.LAYOUTS, f"{name} has a new field. Raise its LAYOUTS number."
            defaults = held[attribute].default, held[attribute].default_factory
            assert any(each is not dataclasses.MISSING for each in defaults), (
                f"{where} lacks {name}.{field}. Give {attribute} a default that keeps that file's "
                "answers, or fill it in with a step of storage/migration.py."
            )


@pytest.mark.parametrize("name", schema.RECORDS)
def test_the_schema_names_every_field_of_a_class_and_nothing_else(name):
    assert schema.record_name(schema.record_class(name)) == name, "Give the module that defines it."
    check_entry(name)


def test_every_name_on_file_is_still_known(on_file):
    for record in on_file:
        check_fields_are_known(*record)


def test_a_field_that_a_file_lacks_has_a_default(on_file):
    for record in on_file:
        check_absent_fields_have_defaults(*record)


def test_every_record_and_field_is_in_some_file(on_file):
    """Or nothing would notice if its name in files were changed."""
    found = {(name, field) for _, name, fields in on_file for field in fields}
    lasting = schema.RECORDS.keys() - schema.LAYOUTS.keys()
    listed = {(name, field) for name in lasting for field in schema.RECORDS[name].attributes}

    assert not listed - found, "Add a model that has it to write_fixtures.py, and run that."


@pytest.fixture
def redefine(monkeypatch):
    """A function that gives a record called Example its class, as each version in turn might."""

    def redefine(attributes, fields, **defaults):
        body = {"__annotations__": dict.fromkeys(fields, int), **defaults}
        kind = type("Example", (Record,), body)
        entry = schema.RECORDS["Recipe"]._replace(path="storage.Example", attributes=attributes)
        monkeypatch.setattr("nearkin.storage.Example", kind, raising=False)
        monkeypatch.setitem(schema.RECORDS, "Example", entry)

    return redefine


def test_each_slip_fails_with_its_cure(redefine):
    record = "an old file", "Example", {"k": 5}

    redefine({"k": "k"}, ["k", "power"])
    with pytest.raises(AssertionError, match="power must be in the schema"):
        check_entry("Example")

    redefine({"k": "k", "power": "power"}, ["k"])
    with pytest.raises(AssertionError, match=r"has power, which .* lacks"):
        check_entry("Example")

    redefine({"k": "k", "power": "power"}, ["k", "power"])
    with pytest.raises(AssertionError, match=r"Give power a default .* or fill it in"):
        check_absent_fields_have_defaults(*record)

    redefine({"n_neighbors": "n_neighbors"}, ["n_neighbors"])
    with pytest.raises(AssertionError, match=r"Example.k. A name in files never changes"):
        check_fields_are_known(*record)


def test_a_renamed_field_and_a_new_default_leave_a_file_readable(redefine, path):
    nearkin.save(nearkin.NearestNeighbors().fit(ROWS), path)
    header, arrays = forgery.take_apart(path.read_bytes())
    header["notes"] = {"dict": [["example", {"record": ["Example", {"k": 5}]}]]}
    path.write_bytes(forgery.put_together(header, arrays))

    redefine({"k": "n_neighbors", "power": "power"}, ["n_neighbors", "power"], power=2)

    example = load_with_notes(path)[1]["example"]
    assert dataclasses.asdict(example) == {"n_neighbors": 5, "power": 2}


# Migration


@pytest.mark.parametrize("path", [each for each in FILES if "updated" in each.stem], ids=label)
def test_migrating_leaves_its_input_alone_and_only_older_files_are_migrated(path):
    contents = read(path)
    header, arrays = copy.deepcopy(contents.header), list(contents.arrays)

    upgraded = migration.upgrade(contents)

    assert contents.header == header
    assert list(map(id, contents.arrays)) == list(map(id, arrays))
    assert upgraded.format == container.FORMAT == forgery.FORMAT
    assert migration.upgrade(upgraded).header is upgraded.header
    for index in forgery.indexes(upgraded.header):
        assert index.keys() == {"recipe", "rows", "metric", "cache"}


# Layouts


def exact(X, algorithm="brute", metric="euclidean"):
    return lambda: nearkin.NearestNeighbors(algorithm=algorithm, metric=metric).fit(X)


def approximate(algorithm):
    return lambda: nearkin.NearestNeighbors(algorithm=algorithm, recall=0.8).fit(SCATTERED[:400])


# Between them, these have every record of LAYOUTS.
INDEXES = {
    "float32": exact(ROWS[:, :3]),
    "float64": exact(ROWS, metric="canberra"),
    "bits": exact(ROWS > 0.5, metric="jaccard"),
    "scaled bytes": exact(ROWS),
    "grid bytes": exact(ROWS, metric="manhattan"),
    "kd_tree": exact(ROWS[:, :4], "kd_tree"),
    "ball_tree": exact(ROWS[:, :4], "ball_tree"),
    "sparse": exact(
        scipy.sparse.csr_array(ROWS * (np.linspace(0, 0.98, 8) < ROWS)), metric="cosine"
    ),
    "precomputed": exact(np.abs(ROWS[:20, :1] - ROWS[:20, 0]), metric="precomputed"),
    "repeats": exact(np.tile(ROWS[:9, :3], (80, 1))),
    "ivf": approximate("ivf"),
    "graph": approximate("graph"),
    "lsh": approximate("lsh"),
}
# These follow from searches with the CPU's own query codes, from NumPy's generators or from
# estimates of time, so only their types count. test_old_files.py checks recall on old ones.
UNSTEADY = {
    "BoxTree": {"visits"},
    "BallTree": {"visits"},
    "Inverted": {"reads"},
    "Calibrated": {"families", "effort", "measured"},
    "Aim": {"seed"},
    "InvertedFile": {"centres", "panels", "facts", "places", "starts"},
    "Graph": {"links"},
    "Hashing": {"poles", "offsets", "starts", "members"},
}
# What each index saves, under the layouts of its records. Add lines, and never change one.
DIGESTS = {
    "float32: Scan 1, Singles 1": "f64cd328",
    "float64: Doubles 1, Scan 1": "0434ad6b",
    "bits: Bits 1, Scan 1": "5a34d89d",
    "scaled bytes: ScaledBytes 1, Scan 1": "9ea6a806",
    "grid bytes: GridBytes 1, Scan 1": "adcb0acf",
    "kd_tree: BoxTree 1, Singles 1": "368506be",
    "ball_tree: BallTree 1, Singles 1": "3632e8ea",
    "sparse: Inverted 1": "c416bdc3",
    "precomputed: Lookup 1": "44136fa3",
    "repeats: Repeats 1, Scan 1, Singles 1": "244d6caa",
    "ivf: Aim 1, Calibrated 1, InvertedFile 1, LikelyBytes 1, ScaledBytes 1, Scan 1": "8aec94de",
    "graph: Aim 1, Calibrated 1, Graph 1, RowBytes 1": "e95bd65d",
    "lsh: Aim 1, Calibrated 1, Hashing 1, RowBytes 1, ScaledBytes 1, Scan 1": "d1e46b89",
}


def outline(node, arrays, steady=True):
    """Return a cache's contents as plain values that are the same on every CPU."""
    match node:
        case {"record": [name, fields, _]}:
            return {
                field: outline(each, arrays, steady and field not in UNSTEADY.get(name, ()))
                for field, each in sorted(fields.items())
                if field not in ("rows", "metric")
            }
        case {"tuple": items}:
            return [outline(each, arrays, steady) for each in items]
        case {"array": position}:
            array = arrays[position]
            return array.dtype.str, coarse(array) if steady else array.ndim
    return coarse(np.asarray(node)) if steady else None


def coarse(array):
    """Keep floats to about a tenth of their size, since CPUs round the last bits differently."""
    if array.dtype.kind != "f":
        return array.tolist()
    values = np.nan_to_num(array.astype(float), posinf=1e30, neginf=-1e30)
    # Steps that are no power of two put no round number near an edge.
    return np.rint(9.7 * np.arcsinh(1e9 * values)).astype(int).tolist()


@pytest.fixture(scope="module")
def saved_indexes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexes")
    for name, fit in INDEXES.items():
        nearkin.save(fit(), folder / name)
    return {name: folder / name for name in INDEXES}


def cache_of(path):
    header, arrays = forgery.take_apart(path.read_bytes())
    (index,) = forgery.indexes(header)
    assert "cache" in index, "List each of this index's records in the schema."
    return index["cache"], arrays


def layouts_in(cache):
    return {name: layout[0] for name, _, *layout in forgery.records(cache) if layout}


@pytest.mark.parametrize("name", INDEXES)
def test_a_layout_is_raised_when_what_is_saved_changes(name, saved_indexes):
    cache, arrays = cache_of(saved_indexes[name])
    key = f"{name}: " + ", ".join(f"{kind} {n}" for kind, n in sorted(layouts_in(cache).items()))

    digest = hashlib.sha256(repr(outline(cache, arrays)).encode()).hexdigest()[:8]

    assert key in DIGESTS, f'These layouts are new. Add "{key}": "{digest}" to DIGESTS.'
    assert digest == DIGESTS[key], (
        f"What is saved has changed under {key!r}. Raise the number of the record that changed, in "
        "LAYOUTS in storage/schema.py, so that older files are rebuilt and not misread."
    )


def test_the_parts_of_indexes_and_no_other_records_have_layouts(saved_indexes):
    index_kinds = {name for name in schema.RECORDS if issubclass(schema.record_class(name), Index)}
    built = set()
    for path in saved_indexes.values():
        cache, _ = cache_of(path)
        metrics = [fields.get("metric") for _, fields, *_ in forgery.records(cache)]
        built |= {each[0] for each in forgery.records(cache) if {"record": each} not in metrics}

    # A kind of index that is gone keeps its number, raised.
    numbered = schema.LAYOUTS.keys() & schema.RECORDS.keys()
    assert index_kinds | numbered <= built, "Add an index that has it to INDEXES."
    assert built <= numbered, "Give it a number in LAYOUTS in storage/schema.py."


@pytest.mark.parametrize("raised", [None, "BoxTree", "Graph", "Scan", "GridBytes"])
def test_a_new_layout_rebuilds_only_the_indexes_that_have_it(
    raised, saved_indexes, load_counting_builds, monkeypatch
):
    expected = {name: nearkin.load(path).kneighbors() for name, path in saved_indexes.items()}
    if raised:
        monkeypatch.setitem(schema.LAYOUTS, raised, schema.LAYOUTS[raised] + 1)

    for name, path in saved_indexes.items():
        model, _, n_built = load_counting_builds(path)

        assert n_built == (raised in layouts_in(cache_of(path)[0])), name
        if model.recall_ == 1:
            assert_equal(model.kneighbors(), expected[name])
