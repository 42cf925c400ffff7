import pytest

import recordkit as rk


def test_a_field_that_is_listed_twice_is_refused():
    with pytest.raises(rk.RecordKitError, match="'x'"):
        rk.Schema(rk.Schema({"x": "int8"}).fields * 2)
