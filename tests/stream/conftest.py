import functools

import pytest

from tests.builders import numbered


@pytest.fixture(scope="session")
def dataset_of(tmp_path_factory):
    """Datasets that no test changes, each written once."""
    return functools.cache(lambda count, first=0: numbered(tmp_path_factory.mktemp("data") / "a.rio", count, first))
