import pytest

import nearkin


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
