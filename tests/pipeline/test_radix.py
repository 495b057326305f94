import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnn import processor
from pipeline.store.radix import order_of, sorted_keys

ANY = st.integers(-(2**63), 2**63 - 1)
PAIRS = st.builds(lambda high, low: (high << 32) | low, st.integers(0, 9), st.integers(0, 5000))


@pytest.mark.parametrize("is_zen4", [True, False])
@given(st.one_of(st.lists(ANY), st.lists(PAIRS), st.lists(st.integers(-2, 2))))
def test_keys_sort_as_python_sorts_them(is_zen4, values):
    keys = np.array(values, np.int64)
    keys.flags.writeable = False
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(processor, "is_zen4", lambda: is_zen4)
        assert sorted_keys(keys).tolist() == sorted(values)
    assert order_of(keys).tolist() == sorted(range(len(values)), key=values.__getitem__)
