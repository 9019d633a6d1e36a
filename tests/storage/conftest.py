import pytest

import nearkin
from nearkin.index.factory import IndexConfig
from nearkin.storage.files import load_with_notes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nearkin"


@pytest.fixture
def reloaded(path):
    """A function that saves a model and opens it again."""

    def reload(model, mmap=False):
        nearkin.save(model, path)
        return nearkin.load(path, mmap=mmap)

    return reload


@pytest.fixture
def load_counting_builds():
    """A function that returns a file's model, its notes, and how many indexes were built for it.

    A cache that cannot be used is passed over in silence, and the answers are the same.
    """

    def load(path):
        build, configs = IndexConfig.build, []

        def counted(config, *arguments, **options):
            configs.append(config)
            return build(config, *arguments, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(IndexConfig, "build", counted)
            model, notes = load_with_notes(path)
        return model, notes, len(configs)

    return load
