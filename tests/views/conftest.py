import functools

import pytest

from tests.views.model import corpus


@pytest.fixture(scope="session")
def corpus_of(tmp_path_factory):
    """Datasets that no test changes, each written once."""
    return functools.cache(lambda count, name="a.rio": corpus(tmp_path_factory.mktemp("corpus") / name, count))
