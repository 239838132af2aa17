"""Rules for converting a model and for inspecting one."""

from onnxdiff.findings import Area, Rule, Severity

OPSET_CONVERTED = Rule(
    "opset-converted",
    Area.OPSET,
    Severity.INFO,
    "A domain of the model was moved to another opset.",
    "Check that the runtimes you ship to support the new opset and IR version.",
)
NODE_REWRITTEN = Rule(
    "node-rewritten",
    Area.GRAPH,
    Severity.INFO,
    "A node was rewritten so that it computes the same at the target opset.",
    "Nothing to do.",
)
NODES_FUSED = Rule(
    "nodes-fused",
    Area.GRAPH,
    Severity.INFO,
    "Nodes that spell out an operator of the target opset were replaced by it.",
    "Nothing to do.",
)
PATTERN_NOT_FUSED = Rule(
    "pattern-not-fused",
    Area.GRAPH,
    Severity.INFO,
    "Nodes come near an operator's pattern, and were left as they are.",
    "Nothing to do. To get the operator, change what the message names.",
)
CONVERSION_BLOCKED = Rule(
    "conversion-blocked",
    Area.OPSET,
    Severity.BREAKING,
    "The target opset cannot express a node.",
    "Choose the nearest opset that works, or export the model so that the reason no longer applies.",
)
RESULT_INVALID = Rule(
    "result-invalid",
    Area.GRAPH,
    Severity.BREAKING,
    "The converted model fails onnx's full checker, which its source passes.",
    "Choose another target, and report the message: an adapter is at fault.",
)
SOURCE_INVALID = Rule(
    "source-invalid",
    Area.GRAPH,
    Severity.WARNING,
    "The source fails onnx's full checker, and so does the converted model.",
    "Fix what the checker names in the source.",
)
STALE_SHAPE_DROPPED = Rule(
    "stale-shape-dropped",
    Area.COSMETIC,
    Severity.INFO,
    "A declared type or size contradicted what the graph computes, or nothing confirmed it, "
    "so it was corrected or left out of the result.",
    "Nothing to do, unless a caller relies on an output's declared shape.",
)
DECLARATION_UNCONFIRMED = Rule(
    "declaration-unconfirmed",
    Area.BEHAVIOR,
    Severity.WARNING,
    "A rewrite is right only if a declared rank or size is, and no run has confirmed that.",
    "Convert without --no-verify.",
)
WEIGHTS_GREW = Rule(
    "weights-grew",
    Area.WEIGHTS,
    Severity.WARNING,
    "The converted model stores more weights than its source, as when 4-bit ones become 8-bit.",
    "If size matters, choose an opset that has the weights' type.",
)
MEANING_CHOSEN = Rule(
    "meaning-chosen",
    Area.BEHAVIOR,
    Severity.WARNING,
    "The spec is silent on a node, or the runtimes contradict it, so the conversion chose what to preserve.",
    "Test the result on the runtime that you ship to.",
)
TYPE_KEPT = Rule(
    "excluded-type-kept",
    Area.GRAPH,
    Severity.WARNING,
    "A type that --without names stays, in the model's interface or where a schema allows no other.",
    "Check that the runtime takes it there. --static folds most computed shapes into constants.",
)
TYPE_NARROWED = Rule(
    "type-narrowed",
    Area.BEHAVIOR,
    Severity.WARNING,
    "A narrower type stands in for one that --without names, which is right only while the values fit it.",
    "Verify with --inputs that hold the largest values that the model will meet.",
)
OUTPUTS_DISAGREE = Rule(
    "converted-output-differs",
    Area.BEHAVIOR,
    Severity.BREAKING,
    "The source and the converted model give different outputs on the same inputs.",
    "Start from the first node that differs. If rounding is the cause, set --rtol or --atol.",
)
REWRITE_DISAGREES = Rule(
    "rewrite-differs",
    Area.BEHAVIOR,
    Severity.BREAKING,
    "A node and its replacement give different values on the same inputs.",
    "If rounding is the cause, set --rtol or --atol. Otherwise report it: an adapter is at fault.",
)
REWRITE_UNVERIFIED = Rule(
    "rewrite-unverified",
    Area.BEHAVIOR,
    Severity.WARNING,
    "A rewrite could not be executed on values that would show a difference.",
    "Give --inputs that reach it, try the other --runtime, or accept the risk with --no-verify.",
    undecided=True,
)
WHOLE_RUN_MISSING = Rule(
    "whole-run-missing",
    Area.BEHAVIOR,
    Severity.WARNING,
    "The model as a whole could not be run to a conclusive output, so only its rewrites were executed.",
    "Give --inputs or --dim, or a --runtime that has every operator of the model.",
)
ROUNDING_AMPLIFIED = Rule(
    "rounding-amplified",
    Area.BEHAVIOR,
    Severity.WARNING,
    "The two models agree until a node amplifies their last-bit differences, as a quantizer does.",
    "Measure the result's accuracy on real data. Set --rtol or --atol to bound the outputs' error.",
)
KERNEL_MISSING = Rule(
    "onnxruntime-lacks-kernel",
    Area.OPSET,
    Severity.WARNING,
    "The model is valid, but an onnxruntime release cannot load it on the CPU. It is info for an old one.",
    "Choose another target opset, or another onnxruntime release.",
)
MISCOMPUTED = Rule(
    "onnxruntime-miscomputes",
    Area.OPSET,
    Severity.WARNING,
    "A release of onnxruntime loads the model, and has a known fault that gives wrong results for it. "
    "It is info for an old release.",
    "Use another onnxruntime release, or change what the message names.",
)
EQUAL_FORM_WRITTEN = Rule(
    "onnxruntime-worked-around",
    Area.OPSET,
    Severity.INFO,
    "The newest onnxruntime would have failed on the plain result, so nodes were written in an equal form.",
    "Nothing to do.",
)
NOT_CONVERTED = Rule(
    "model-not-converted",
    Area.GRAPH,
    Severity.BREAKING,
    "One of several models could not be read or written, or its worker was killed twice.",
    "Fix the cause that the message names, and convert that model again.",
)
SHAPE_FIXED = Rule(
    "shape-fixed",
    Area.INTERFACE,
    Severity.INFO,
    "With --static, an input or output has fixed sizes in the place of open ones.",
    "Give the result inputs of just these sizes.",
)
SHAPE_STAYS_OPEN = Rule(
    "shape-stays-open",
    Area.GRAPH,
    Severity.WARNING,
    "With --static, the size of a node's result still depends on values, or cannot be inferred.",
    "If the toolchain needs every size, export the model without that node.",
)
CONSTANTS_FOLDED = Rule(
    "constants-folded",
    Area.GRAPH,
    Severity.INFO,
    "Nodes whose results are known before the model runs were replaced by those results.",
    "Nothing to do.",
)
RUNTIME_WORKED_AROUND = Rule(
    "runtime-worked-around",
    Area.GRAPH,
    Severity.INFO,
    "Something in the model stopped the runtime, or made it wrong, and has an equal form that works there.",
    "Nothing to do after `convert --for`. After `inspect --for`, run that.",
)
RUNTIME_FAILS = Rule(
    "runtime-fails",
    Area.BEHAVIOR,
    Severity.BREAKING,
    "The runtime does not load the model, fails on it, or gives other results than the reference does.",
    "Run `onnxdiff convert --for`. If that refuses, try --static, or another release of the runtime.",
)
RUNTIME_UNVERIFIED = Rule(
    "runtime-unverified",
    Area.BEHAVIOR,
    Severity.WARNING,
    "The reference gave no conclusive result, so nothing shows whether the model is right on the runtime.",
    "Give --inputs that the model accepts, or a --runtime that has every operator of it.",
    undecided=True,
)
