import pytest

from recordkit import runtime as rt


@pytest.fixture(autouse=True)
def scope():
    with rt.scope_guard(rt.Scope()) as scope:
        yield scope
