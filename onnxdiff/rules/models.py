"""Rules for comparing two models, or two folders of them."""

from onnxdiff.findings import Area, Rule, Severity

_BREAKING, _WARNING, _INFO = Severity.BREAKING, Severity.WARNING, Severity.INFO
_NOTHING = "Nothing to do."
_CALLERS = "Update the callers, or restore the old interface."
_MEASURE = "Check that it is intended. `compare --run` shows what it does to the outputs."


def _interface(id: str, severity: Severity, explanation: str, remedy: str = _CALLERS) -> Rule:
    return Rule(id, Area.INTERFACE, severity, explanation, remedy)


def _graph(id: str, explanation: str, severity: Severity = _WARNING) -> Rule:
    return Rule(id, Area.GRAPH, severity, explanation, _MEASURE)


def _weights(id: str, explanation: str, severity: Severity = _WARNING) -> Rule:
    return Rule(id, Area.WEIGHTS, severity, explanation, _MEASURE)


def _cosmetic(id: str, explanation: str) -> Rule:
    return Rule(id, Area.COSMETIC, _INFO, explanation, _NOTHING)


INPUT_ADDED = _interface(
    "input-added", _BREAKING, "The model has a new input. It is not breaking if the input has a default."
)
INPUT_REMOVED = _interface("input-removed", _BREAKING, "An input is gone.")
INPUT_RENAMED = _interface("input-renamed", _BREAKING, "An input has another name.")
INPUT_DEFAULT_CHANGED = _interface(
    "input-default-changed",
    _BREAKING,
    "An input lost its default, so callers must feed it. One that gains a default is not breaking.",
)
OUTPUT_ADDED = _interface("output-added", _INFO, "The model has a new output.", _NOTHING)
OUTPUT_REMOVED = _interface("output-removed", _BREAKING, "An output is gone.")
OUTPUT_RENAMED = _interface("output-renamed", _BREAKING, "An output has another name.")
TYPE_CHANGED = _interface("type-changed", _BREAKING, "An input or output has another type.")
SHAPE_CHANGED = _interface(
    "shape-changed",
    _BREAKING,
    "An input or output has another shape. It is breaking if the rank or a fixed size changes, or if an "
    "input accepts less than it did.",
)
INTERFACE_REORDERED = _interface(
    "interface-reordered",
    _WARNING,
    "The inputs or the outputs are in another order.",
    "Update the callers that go by position.",
)
MODEL_ADDED = _interface("model-added", _INFO, "Only the new folder has this model.", _NOTHING)
MODEL_REMOVED = _interface(
    "model-removed", _BREAKING, "Only the old folder has this model.", "Restore it, or update what loads it."
)
MODEL_UNREADABLE = Rule(
    "model-unreadable",
    Area.GRAPH,
    _BREAKING,
    "One model of a folder could not be read, or its worker was killed twice, so it was not compared.",
    "Fix the cause that the message names.",
    undecided=True,
)

_RUNTIMES = "Check that the runtimes you ship to support it."
OPSET_CHANGED = Rule(
    "opset-changed", Area.OPSET, _WARNING, "A domain is imported at another version, or only once.", _RUNTIMES
)
IR_VERSION_CHANGED = Rule("ir-version-changed", Area.OPSET, _INFO, "The IR version differs.", _RUNTIMES)
SEMANTICS_CHANGED = Rule(
    "meaning-changed",
    Area.OPSET,
    _BREAKING,
    "A node is written as before, but has other semantics at the other opset.",
    "Convert the model with `onnxdiff upgrade` or `downgrade` instead of editing the opset number.",
)
OPSETS_NOT_ALIGNED = Rule(
    "opsets-not-aligned",
    Area.OPSET,
    _WARNING,
    "Neither model converts to the other's opset, so they were compared as they are. Graph findings may "
    "then be mere changes of spelling.",
    "Use `compare --run` to see whether the outputs differ.",
)

NODE_ADDED = _graph("node-added", "A node, or a connected block of nodes, is new.")
NODE_REMOVED = _graph("node-removed", "A node, or a connected block of nodes, is gone.")
NODES_REPLACED = _graph(
    "nodes-replaced", "Connected nodes were replaced by others, as in a fusion or a quantization."
)
OPERATOR_CHANGED = _graph("operator-changed", "A node has another operator, or calls another function.")
ATTRIBUTE_CHANGED = _graph("attribute-changed", "An attribute has another value, defaults included.")
ATTRIBUTE_INVALID = Rule(
    "attribute-invalid",
    Area.GRAPH,
    _BREAKING,
    "A node now has `pads` beside `auto_pad`, or a default written out at the wrong length. "
    "On a pooling node, which onnxruntime still loads, the first is a warning.",
    "Remove the attribute.",
)
DECLARATION_CONTRADICTED = Rule(
    "declaration-contradicted",
    Area.GRAPH,
    _BREAKING,
    "A declared type or shape now contradicts the graph. A runtime that believes it goes wrong.",
    "Delete the stale `value_info`, and infer shapes again.",
)
INPUT_REWIRED = _graph("input-rewired", "A node or an output reads another value, one more, or one fewer.")
INPUTS_SWAPPED = _graph(
    "inputs-swapped",
    "A node reads the same values in another order. It is only info if the order is of no account.",
)
ARITY_CHANGED = _graph("arity-changed", "A node has other outputs, or a subgraph or function other inputs.")
CONSTANT_CHANGED = _graph(
    "constant-changed",
    "A constant that gives a shape, axes, pads or the like has other values. No tolerance applies.",
)
FUNCTION_ADDED = _graph("function-added", "A local function is new.", _INFO)
FUNCTION_REMOVED = _graph("function-removed", "A local function is gone.", _INFO)
FIELD_CHANGED = _graph(
    "field-changed",
    "Training bindings, device placement, or a field that the installed onnx does not know differs.",
)

WEIGHT_CHANGED = _weights("weight-changed", "A weight has other values.")
WEIGHTS_UNPAIRED = Rule(
    "weights-unpaired",
    Area.WEIGHTS,
    Severity.WARNING,
    "Weights came or went with their nodes, so they have no counterpart to be compared with. "
    "It is reported only when the graph, whose findings would cover them, is left out.",
    "Compare the graph too, and use --run to see what the change does.",
)
WEIGHT_NOT_FINITE = Rule(
    "weight-not-finite",
    Area.WEIGHTS,
    _BREAKING,
    "A weight has NaN or infinity where it had none.",
    "Look for an overflow in training, or in a cast to a narrower type.",
)
WEIGHT_RETYPED = _weights("weight-retyped", "A weight has another element type.")
WEIGHT_QUANTIZED = _weights(
    "weight-quantized", "A weight is quantized in only one model. Its error is measured after dequantizing."
)
WEIGHT_RESHAPED = _weights("weight-reshaped", "A weight has another shape.")
WEIGHT_TRANSPOSED = _weights(
    "weight-transposed", "A weight is stored transposed, and its reader makes up for that.", _INFO
)
WEIGHT_PACKED = _weights(
    "weight-packed", "A weight is a part of a larger one in the other model, as in fused attention.", _INFO
)
WEIGHT_FOLDED = _weights(
    "weight-folded",
    "A BatchNormalization, a scale or other fixed arithmetic is folded into a weight or an attribute, and no "
    "more than rounding remains.",
    _INFO,
)
WEIGHT_ADDED = _weights("weight-added", "A constant that nothing reads is new.", _INFO)
WEIGHT_REMOVED = _weights("weight-removed", "A constant that nothing read is gone.", _INFO)

_ROUNDING = "Start from the first culprit. If rounding is the cause, set --rtol, --atol or --threshold."
OUTPUT_DIFFERS = Rule(
    "output-differs", Area.BEHAVIOR, _BREAKING, "An output differs on the same inputs.", _ROUNDING
)
THRESHOLD_MISSED = Rule(
    "threshold-missed",
    Area.BEHAVIOR,
    _BREAKING,
    "An output's error, cosine or top-1 agreement over the samples is beyond a threshold that was set.",
    "Start from the first culprit.",
)
CHANGE_DIFFERS = Rule(
    "change-differs",
    Area.BEHAVIOR,
    _BREAKING,
    "The outputs agree on the inputs that ran, but a change, run alone on wide-ranging values, does not.",
    "Give --inputs that reach such values. If none can, accept or ignore the finding.",
)
FIRST_DIVERGENCE = Rule(
    "first-divergence",
    Area.BEHAVIOR,
    _WARNING,
    "The first node whose values differ between the runs. Beside culprits, only --verbose and JSON show it.",
    _ROUNDING,
)
ERROR_GROWS = Rule(
    "error-grows",
    Area.BEHAVIOR,
    _INFO,
    "The node that adds most to the relative error. It is shown as first-divergence is.",
    _ROUNDING,
)
CHANGE_NOT_RUN = Rule(
    "change-not-run",
    Area.BEHAVIOR,
    _WARNING,
    "A subgraph that differs, or reads a value that does, never ran, or no input met an edited limit.",
    "Give --inputs that reach it.",
    undecided=True,
)
RUN_INCONCLUSIVE = Rule(
    "run-inconclusive",
    Area.BEHAVIOR,
    _WARNING,
    "The models could not be run, or an output shows nothing: it is empty, constant, NaN or infinite.",
    "Give --inputs or --dim, or try the other --runtime.",
    undecided=True,
)

NAMES_CHANGED = _cosmetic(
    "names-changed", "Nodes, inner values, weights, graphs or functions have other names."
)
ORDER_CHANGED = _cosmetic("order-changed", "The nodes are listed in another order.")
DECOMPOSITION_CHANGED = _cosmetic(
    "decomposition-changed",
    "In an accepted opset change, a node is not decomposed as this release does it, but verifies as equal.",
)
METADATA_CHANGED = _cosmetic("metadata-changed", "A doc string, the producer, or other metadata differs.")
VALUE_INFO_CHANGED = _cosmetic("value-info-changed", "The declared types of inner values differ.")
