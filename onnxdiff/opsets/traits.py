"""What is known of the standard operators beyond their schemas: one row for each trait."""

from __future__ import annotations


def _named(op_types: str, *others: frozenset[str]) -> frozenset[str]:
    return frozenset(op_types.split()).union(*others)


CASTS = _named("Cast CastLike")
CONTROL_FLOW = _named("If Loop Scan SequenceMap")
POOLING = _named("AveragePool LpPool MaxPool")
GATHERING = _named("Gather GatherElements GatherND")
SCATTERING = _named("Scatter ScatterElements ScatterND")
RECURRENT = _named("GRU LSTM RNN")
READS_ONLY_SHAPE = _named("Shape Size")
COUNTING = _named("ArgMax ArgMin NonMaxSuppression NonZero", READS_ONLY_SHAPE)
"""They give sizes or positions, which are never negative."""

KERNEL_INPUT = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
"""The convolutions, with the position of the kernel."""
WINDOWED = _named("Col2Im MaxUnpool", POOLING, frozenset(KERNEL_INPUT))

RANDOM = _named("Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
"""Dropout draws random numbers only when it trains."""

EXPERIMENTAL_ELEMENTWISE = _named(
    "Affine ImageScaler MeanVarianceNormalization ParametricSoftplus Scale ScaledTanh ThresholdedRelu"
)
EXPERIMENTAL = _named("ConstantFill Crop DynamicSlice GivenTensorFill", EXPERIMENTAL_ELEMENTWISE)
"""They left the registry, or came back later with a schema, so old models use them without one."""

ELEMENTWISE = _named(
    "Abs BitwiseNot Ceil Celu Clip Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN "
    "LeakyRelu Log Mish Neg Not PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Softplus Softsign "
    "Sqrt Swish Tanh ThresholdedRelu",
    CASTS,
)
ARITHMETIC = _named("Add Div Identity Mul Neg Pow Reciprocal Sub Sum", CASTS)
"""On floats, a chain of them is a polynomial in its inputs and their reciprocals."""
COMPARISONS = _named("Equal Greater GreaterOrEqual Less LessOrEqual")
LOGICAL = _named("And Not Or Xor")
COMMUTATIVE = _named("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Mean Min Mul Or Sum Xor")
BROADCASTING = _named("BitShift Div Mod Pow Sub Where", COMMUTATIVE, COMPARISONS)

RESHAPING = _named("Flatten Identity Reshape Squeeze Unsqueeze")
MOVES_FIRST_INPUT = _named(
    "Compress DepthToSpace Expand Pad ReverseSequence Slice SpaceToDepth Split Tile Transpose Trilu",
    RESHAPING,
    GATHERING,
)
MOVES_VALUES = _named("Concat Where", MOVES_FIRST_INPUT)
"""Their outputs hold the values of their inputs, unchanged."""
ADDS_NO_VALUES = MOVES_FIRST_INPUT - {"Pad", "Trilu"}
"""Their outputs hold only values of their first input."""
PASSES_TENSORS_ON = _named(
    "Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceErase "
    "SequenceInsert SequenceLength",
    CONTROL_FLOW,
    READS_ONLY_SHAPE,
)

ONLY_COPIES = _named("ConstantOfShape Equal EyeLike NonZero OneHot", MOVES_VALUES, READS_ONLY_SHAPE)
"""They copy values or test them for equality, so any type with enough bits serves them."""
ONLY_ORDERS = _named(
    "ArgMax ArgMin Clip Max MaxPool Min ReduceMax ReduceMin Relu Sign TopK Unique", COMPARISONS
)
WRAPS = _named("Abs Add CumSum Div Gemm MatMul Mod Mul Neg ReduceProd ReduceSum Sub", SCATTERING)
"""Their low bits are the same in a wider integer type."""
TRUNCATES = _named("ReduceLogSum ReduceLogSumExp")
"""Runtimes computed these in doubles when they still took integers."""
BOUND_TO_TYPE = _named("BitCast DynamicQuantizeLinear QLinearConv QLinearMatMul QuantizeLinear")
"""The type itself decides where values saturate, or what their bits mean."""
ROUNDS = _named(
    "ArgMax ArgMin Ceil DynamicQuantizeLinear Floor Hardmax NonMaxSuppression QuantizeLinear Round Sign "
    "ThresholdedRelu TopK DynamicQuantizeLSTM DynamicQuantizeMatMul",
    CASTS,
    COMPARISONS,
)
"""At these a difference in the last bit becomes a whole step, between any two runtimes as well."""

BOUNDED = _named(
    "Acos Asin Atan Clip Cos DequantizeLinear Erf HardSigmoid Hardmax LpNormalization Max Min Mod Sigmoid "
    "Sign Sin Softmax Softsign Tanh",
    COMPARISONS,
)
"""Their results stay within limits, however large their inputs are."""
NEVER_NEGATIVE = _named("Abs Exp ReduceL1 ReduceL2 ReduceSumSquare Relu Softplus Sqrt")
QLINEAR = _named(
    "QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu "
    "QLinearMatMul QLinearMul QLinearSigmoid QLinearSoftmax"
)
"""A scale and a zero point follow each of their quantized inputs."""

QUANTIZED = _named(
    "ConvInteger DequantizeLinear DynamicQuantizeLSTM DynamicQuantizeLinear DynamicQuantizeMatMul "
    "GatherBlockQuantized MatMulInteger MatMulIntegerToFloat MatMulNBits QAttention QuantizeLinear",
    QLINEAR,
)
"""A runtime may compute them, and the nodes that read their results, in 8 bits."""

FIXED_RANK = {"DepthToSpace": 4, "RoiAlign": 4, "SpaceToDepth": 4}
KEEPS_RANK_OF_TWO = _named(
    "Conv ConvTranspose DeformConv GatherElements GridSample ScatterElements TensorScatter"
)
KEEPS_RANK = _named(
    "Attention BatchNormalization CenterCropPad CumSum DFT DequantizeLinear Dropout DynamicQuantizeLinear "
    "Gemm GlobalAveragePool GlobalMaxPool GroupNormalization Hardmax InstanceNormalization LRN "
    "LayerNormalization LogSoftmax MeanVarianceNormalization Pad QuantizeLinear RMSNormalization Resize "
    "RotaryEmbedding ScatterND Slice Softmax TensorScatter Tile Transpose Trilu Upsample",
    ELEMENTWISE,
    POOLING,
    frozenset(FIXED_RANK),
)
"""The first output has the rank of the first input."""

TREE_TABLES = {
    "TreeEnsembleClassifier": ("nodes_", "class_"),
    "TreeEnsembleRegressor": ("nodes_", "target_"),
}
"""How the attributes start that have an entry for each node or leaf. They bear on no type or shape."""
IN_DEFAULT_DOMAIN = _named("LayerNormalization SimplifiedLayerNormalization")
"""onnxruntime's own operators that it writes without a domain, at any opset."""
REQUANTIZES = _named(
    "QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu "
    "QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere"
)
"""onnxruntime's own operators that round their result to a quantized type."""
KEEPS_LEADING_SIZES = _named(
    "BiasGelu FastGelu Gelu LayerNormalization MatMulBnb4 MatMulNBits QuickGelu RotaryEmbedding "
    "SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization"
)
"""Those of its own whose result has the sizes of the first input, the last one aside."""
QUANTIZES_STATE = {"DynamicQuantizeLSTM": 10}
"""Those of its own that quantize their state at each step, and the input that scales the state's product."""
SKIPS_HIDDEN_KEYS = _named("Attention GroupQueryAttention MultiHeadAttention QAttention")
"""Those of its own whose causal kernels do not read the keys that a query cannot see."""
UNDEFINED_ON_INFINITY = _named("DynamicQuantizeLSTM LayerNormalization SkipLayerNormalization")
"""Those of its own whose kernels lose an infinite input in their statistics."""

STRUCTURAL_INPUTS = _named(
    "K M axes axis delta depth dft_length ends k limit pads repeats roi scales shape size sizes split start "
    "starts steps"
)
"""The schemas' names for the inputs that say what to compute, as opposed to what to compute with."""
TYPE_ATTRIBUTES = _named("dtype output_datatype output_dtype to")
ONLY_INT64 = {"CenterCropPad": 1, "Pad": 3}
"""The inputs whose schema allows int32 too, which onnx's inference or function body then rejects."""
PRECISION_ATTRIBUTES = _named("precision softmax_precision stash_type")

ZERO_POINTS: dict[str, dict[int | None, int]] = {
    "QuantizeLinear": {None: 2},
    "DequantizeLinear": {0: 2},
    "ConvInteger": {0: 2, 1: 3},
    "MatMulInteger": {0: 2, 1: 3},
    "QLinearConv": {},
    "QLinearMatMul": {},
}
"""The standard quantized operators, with the optional zero point of each input. None is the output."""

# By operator and the position of the quantized input: those of its scale and zero point, and its axis.
QUANTIZED_INPUTS = {
    ("DequantizeLinear", 0): (1, 2, None),
    ("QLinearConv", 3): (4, 5, 0),
    ("QLinearMatMul", 0): (1, 2, -2),
    ("QLinearMatMul", 3): (4, 5, -1),
    ("QLinearAdd", 0): (1, 2, -1),
    ("QLinearAdd", 3): (4, 5, -1),
    ("QLinearMul", 0): (1, 2, -1),
    ("QLinearMul", 3): (4, 5, -1),
    ("QGemm", 3): (4, 5, -1),
    ("QAttention", 1): (4, 7, -1),
    ("DynamicQuantizeMatMul", 1): (2, 3, -1),
    ("MatMulIntegerToFloat", 1): (3, 5, -1),
    ("MatMulInteger", 1): (None, 3, -1),
    ("ConvInteger", 1): (None, 3, 0),
}
QUANTIZATION_PARAMETERS = {
    *((op_type, slot) for (op_type, _), slots in QUANTIZED_INPUTS.items() for slot in slots[:2]),
    *(("MatMulNBits", 2), ("MatMulNBits", 3), ("QuantizeLinear", 1), ("QuantizeLinear", 2)),
    *(("DynamicQuantizeLSTM", slot) for slot in range(8, 12)),
    *(("GatherBlockQuantized", slot) for slot in (2, 3)),
}
"""The inputs that are scales and zero points. None is for a scale that later nodes apply."""
QUANTIZED_BIASES = {("QLinearConv", 8), ("QGemm", 6)}
"""Their scale is the product of those in positions 1 and 4."""
FLOAT_FORMS = {
    "ConvInteger": ("Conv", (0, 1)),
    "DynamicQuantizeLSTM": ("LSTM", (0, 1, 2, 3, 4, 5, 6, 7)),
    "DynamicQuantizeMatMul": ("Gemm", (0, 1, 4)),
    "FusedMatMul": ("Gemm", (0, 1)),
    "GatherBlockQuantized": ("Gather", (0, 1)),
    "MatMulInteger": ("MatMul", (0, 1)),
    "MatMulIntegerToFloat": ("Gemm", (0, 1, 6)),
    "MatMulNBits": ("Gemm", (0, 1, 5)),
    "QGemm": ("Gemm", (0, 3, 6)),
    "QLinearConv": ("Conv", (0, 3, 8)),
    **{f"QLinear{op_type}": (op_type, (0, 3)) for op_type in ("Add", "MatMul", "Mul")},
}
"""The standard operator that each computes in effect, with the positions of that one's inputs."""
FUSED = _named(
    "Attention Gelu GroupNormalization HardSwish LayerNormalization Mish RMSNormalization "
    "RotaryEmbedding Swish"
)
"""Exporters write these out at older opsets, and optimizers fuse them again."""
ONLY_RETYPES = _named("DequantizeLinear Dropout DynamicQuantizeLinear Identity QuantizeLinear", CASTS)
PASSES_FIRST_INPUT_ON = _named("Expand Transpose", RESHAPING, ONLY_RETYPES)
"""The first output has all the values of the first input and no others, up to rounding."""

OVERFLOWS_INTEGERS = _named(
    "BitShift CumProd Einsum Gemm MatMul Mul Pow PRelu ReduceL2 ReduceLogSumExp ReduceProd ReduceSumSquare"
)
SOFTMAXES = _named("Hardmax LogSoftmax Softmax")
ASSEMBLES_SHAPES = _named("Concat", RESHAPING, CASTS)

# The defaults that the schemas give only in words.
WINDOW_DEFAULTS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
DEFAULT_ACTIVATIONS = {"GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "RNN": ["Tanh"]}
