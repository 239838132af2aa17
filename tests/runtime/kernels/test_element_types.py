"""Each operator gives the same values in every element type that its schema allows."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.runtime.single_node import run
from tests.runtime.tensor_cases import ints

OPSET = min(onnx.defs.onnx_opset_version(), 29)
# Stands for a tensor of the type under test. Its values are 1 and 2, which all but bool and int2 hold.
DATA = object()
VALUES = np.array([[1, 2, 2], [2, 1, 1]], np.float32)
ROWS = ints([1, 0, 1], [0, 1, 0])
NODES = [
    *((name, [DATA], {}) for name in ["Abs", "Ceil", "Dropout", "Neg", "Relu", "Round", "Shrink", "Sign"]),
    *((name, [DATA], {}) for name in ["ArgMax", "IsInf", "IsNaN", "NonZero", "Shape", "Unique"]),
    *((name, [DATA], {}) for name in ["Flatten", "Identity", "Squeeze", "Transpose"]),
    *((f"Reduce{name}", [DATA], {}) for name in ["L1", "Max", "Min", "Prod", "Sum", "SumSquare"]),
    *((name, [DATA, DATA], {}) for name in ["Add", "Sub", "Mul", "Div", "Mod", "Pow", "PRelu"]),
    *((name, [DATA, DATA], {}) for name in ["Equal", "Less", "Max", "Mean", "Min", "Sum"]),
    ("Clip", [DATA], {}),
    ("Compress", [DATA, np.array([False, True])], {}),
    ("Concat", [DATA, DATA], {"axis": 0}),
    ("CumSum", [DATA, np.int64(1)], {"reverse": 1, "exclusive": 1}),
    ("Expand", [DATA, ints(2, 1, 1)], {}),
    ("Gather", [DATA, np.int64(-1)], {}),
    ("GatherElements", [DATA, ROWS], {}),
    ("GatherND", [DATA, ints(1, 2)], {}),
    *(("Pad", [DATA, ints(1, -1, 0, 1)], {"mode": mode}) for mode in ("edge", "reflect", "wrap")),
    ("Reshape", [DATA, ints(-1)], {}),
    ("ReverseSequence", [DATA, ints(2, 1, 2)], {}),
    ("ScatterElements", [DATA, ROWS, DATA], {}),
    ("ScatterND", [DATA, ints([1], [0]), DATA], {}),
    ("Slice", [DATA, ints(1), ints(2)], {}),
    ("Tile", [DATA, ints(2, 1)], {}),
    ("TopK", [DATA, ints(2)], {"outputs": 2}),
    ("Trilu", [DATA, np.int64(-1)], {}),
    ("Unique", [DATA], {"axis": 1}),
    ("Where", [ROWS > 0, DATA, DATA], {}),
]


def allowed_types(op_type, position):
    schema = onnx.defs.get_schema(op_type, OPSET)
    (names,) = (
        constraint.allowed_type_strs
        for constraint in schema.type_constraints
        if constraint.type_param_str == schema.inputs[position].type_str
    )
    codes = [TensorProto.DataType.Value(name[7:-1].upper()) for name in names if name.startswith("tensor(")]
    dtypes = map(helper.tensor_dtype_to_np_dtype, codes)
    return [dtype for dtype in dtypes if dtype.name not in ("bool", "int2")]


def in_type(values, dtype):
    return values.astype(str).astype(object) if dtype.kind == "O" else values.astype(dtype)


def first_output(op_type, inputs, attributes, dtype):
    given = [in_type(VALUES, dtype) if value is DATA else value for value in inputs]
    result = run(op_type, OPSET, *given, **attributes)
    return result[0] if isinstance(result, list) else result


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), NODES, ids=[node[0] for node in NODES])
def test_every_allowed_type_gives_the_float32_result(op_type, inputs, attributes):
    expected = first_output(op_type, inputs, attributes, np.dtype(np.float32))
    for dtype in allowed_types(op_type, [value is DATA for value in inputs].index(True)):
        actual = first_output(op_type, inputs, attributes, dtype)
        wanted = in_type(expected, dtype) if expected.dtype == np.float32 else expected
        assert (actual.dtype, actual.tolist()) == (wanted.dtype, wanted.tolist())
