"""The network kernels keep their input's type, in the types for which onnxruntime has few kernels."""

import ml_dtypes
import numpy as np
import pytest

from tests.runtime.single_node import floats, run

IMAGE = (2, 2, 4, 4)
WINDOW = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}

# A tuple is the shape of a tensor of the type under test; any other input is passed as it is.
NODES = {
    "AffineGrid": ([(2, 2, 3), list(IMAGE)], {}),
    "Attention": ([IMAGE, IMAGE, IMAGE, (4, 4)], {"is_causal": 1}),
    "AveragePool": ([IMAGE], WINDOW),
    "BatchNormalization": ([IMAGE, (2,), (2,), (2,), (2,)], {}),
    "Col2Im": ([(1, 4, 4), [3, 3], [2, 2]], {}),
    "Conv": ([IMAGE, (3, 2, 2, 2), (3,)], WINDOW),
    "ConvTranspose": ([IMAGE, (2, 3, 2, 2), (3,)], WINDOW),
    "DeformConv": ([IMAGE, (1, 2, 1, 1), IMAGE], {}),
    "Det": ([(2, 2)], {}),
    "GRU": ([(3, 2, 2), (1, 6, 2), (1, 6, 2), (1, 12)], {"hidden_size": 2}),
    "Gemm": ([(2, 3), (3, 2), (2,)], {"alpha": 0.5, "beta": 2.0}),
    "GlobalAveragePool": ([IMAGE], {}),
    "GlobalLpPool": ([IMAGE], {}),
    "GlobalMaxPool": ([IMAGE], {}),
    "GridSample": ([IMAGE, (2, 3, 3, 2)], {"mode": "cubic"}),
    "GroupNormalization": ([IMAGE, (2,), (2,)], {"num_groups": 1}),
    "Hardmax": ([IMAGE], {}),
    "InstanceNormalization": ([IMAGE, (2,), (2,)], {}),
    "LRN": ([IMAGE], {"size": 3}),
    "LSTM": (
        [(3, 2, 2), (1, 8, 2), (1, 8, 2), (1, 16), None, (1, 2, 2), (1, 2, 2), (1, 6)],
        {"hidden_size": 2},
    ),
    "LogSoftmax": ([IMAGE], {}),
    "LpNormalization": ([IMAGE], {}),
    "LpPool": ([IMAGE], WINDOW),
    "MaxPool": ([IMAGE], WINDOW),
    "MaxRoiPool": ([IMAGE, (3, 5)], {"pooled_shape": [2, 2], "spatial_scale": 4.0}),
    "MaxUnpool": ([(1, 1, 2), [[[0, 3]]]], {"kernel_shape": [2], "strides": [2]}),
    "MeanVarianceNormalization": ([IMAGE], {}),
    "NegativeLogLikelihoodLoss": ([(2, 3), [0, 2], (3,)], {}),
    "RMSNormalization": ([IMAGE, (4,)], {}),
    "Resize": ([IMAGE, None, floats([1, 1, 2, 1.5])], {"mode": "cubic"}),
    "RoiAlign": ([IMAGE, (2, 4), [1, 0]], {"sampling_ratio": 2, "spatial_scale": 4.0}),
    "Softmax": ([IMAGE], {}),
    "SoftmaxCrossEntropyLoss": ([(2, 3), [0, 2], (3,)], {}),
}


@pytest.mark.parametrize("op_type", NODES)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_the_result_is_that_of_float32_rounded_once(op_type, dtype):
    inputs, attributes = NODES[op_type]

    def compute(dtype):
        # Every type holds these values exactly.
        rng = np.random.default_rng(0)
        typed = [(rng.integers(1, 32, x) / 32).astype(dtype) if isinstance(x, tuple) else x for x in inputs]
        return run(op_type, 23, *typed, **attributes)

    actual, expected = compute(dtype), compute(np.float32).astype(dtype)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-5, atol=1e-6)
