import io

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from onnxdiff.runtime.engines.foreign.worker.protocol import receive, send
from onnxdiff.runtime.engines.foreign.worker.tensor_protos import from_raw, to_raw

SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
NUMBERS = arrays.arrays(st.sampled_from(["?", "i1", "u8", "f2", "f4", "f8", "c8"]), SHAPES).map(np.transpose)
NARROW = st.builds(
    np.ndarray.astype,
    arrays.arrays("i1", SHAPES, elements=st.integers(-2, 1)),
    st.sampled_from([ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4]),
)
TENSORS = NUMBERS | NARROW | arrays.arrays(object, SHAPES, elements=st.text(st.characters()))
MAPS = st.dictionaries(st.integers() | st.text(), st.floats())
VALUES = st.lists(st.none() | TENSORS | MAPS | st.lists(TENSORS | MAPS, max_size=2), max_size=4)


def spelled(value):
    if isinstance(value, list):
        return [spelled(item) for item in value]
    return repr((value.dtype, value.shape, value.tolist()) if isinstance(value, np.ndarray) else value)


@given(VALUES)
def test_values_arrive_as_they_were_sent(values):
    stream = io.BytesIO()
    send(stream, {"do": "run"}, to_raw(values))
    whole = stream.getvalue()
    fields, received = receive(io.BytesIO(whole))
    assert (fields, spelled(from_raw(received))) == ({"do": "run"}, spelled(values))
    with pytest.raises(EOFError):
        receive(io.BytesIO(whole[:-1]))
