"""Rules about operator registries.

A severity here is that of a change which reaches existing models. The same change in a version above the
released opsets is at most a warning, because models meet it only when they are converted.
"""

from __future__ import annotations

from onnxdiff.findings import Area, Rule, Severity

_CONVERT = "Move models with `onnxdiff upgrade`. If the change is in place, fix them or keep the older onnx."
_KEEP = "Keep the older onnx, or move the models off what is gone."
_NOTHING = "Nothing to do."


def _schema(id: str, severity: Severity, explanation: str, remedy: str = _CONVERT) -> Rule:
    return Rule(id, Area.SCHEMA, severity, explanation, remedy)


OPSETS_ADDED = Rule(
    "schema-opsets-added",
    Area.OPSET,
    Severity.INFO,
    "A domain is new, or reaches a higher opset.",
    "Pin the opset when exporting: onnx's helpers default to the highest, which runtimes may not have yet.",
)
OPSETS_REMOVED = Rule(
    "schema-opsets-removed",
    Area.OPSET,
    Severity.BREAKING,
    "A domain is gone, or no longer has some of its opsets.",
    "Move the models that use them with `onnxdiff downgrade`.",
)
IR_VERSION_CHANGED = Rule(
    "schema-ir-version-changed",
    Area.OPSET,
    Severity.INFO,
    "The highest IR version differs. A lower one is breaking: the checker refuses models above it.",
    "Pin the IR version when exporting: onnx's helpers default to the highest.",
)
ELEMENT_TYPES_ADDED = _schema(
    "schema-element-types-added", Severity.INFO, "Tensors have new element types.", _NOTHING
)
ELEMENT_TYPES_REMOVED = _schema(
    "schema-element-types-removed", Severity.BREAKING, "Tensors lose element types.", _KEEP
)
OPERATOR_ADDED = _schema("schema-operator-added", Severity.INFO, "An operator is new.", _NOTHING)
OPERATOR_REMOVED = _schema(
    "schema-operator-removed", Severity.BREAKING, "An operator is gone in every version.", _KEEP
)
OPERATOR_DEPRECATED = _schema(
    "schema-operator-deprecated",
    Severity.BREAKING,
    "An operator is deprecated, so the checker refuses it. From a new opset on, this is a warning.",
)
STATUS_CHANGED = _schema(
    "schema-status-changed",
    Severity.INFO,
    "An operator is no longer deprecated, or enters or leaves the experimental state.",
    _NOTHING,
)
VERSION_ADDED = _schema(
    "schema-version-added",
    Severity.INFO,
    "An operator has a new version with the same signature, and no change of semantics is known for it.",
    "For a custom operator, or an onnx newer than this onnxdiff, read the new description.",
)
VERSION_REMOVED = _schema(
    "schema-version-removed",
    Severity.BREAKING,
    "A version of an operator is gone, so its nodes resolve to another version or to none. "
    "Between two opsets, it is info where the version before has the same signature.",
    _KEEP,
)
RELEASED_OPSET_EXTENDED = _schema(
    "schema-released-opset-extended",
    Severity.WARNING,
    "A version is added to an already released opset, so two releases read one model differently.",
    "Use the same onnx release wherever models of that opset are written and read.",
)
SEMANTICS_CHANGED = _schema(
    "schema-meaning-changed",
    Severity.BREAKING,
    "The same node computes something else in another version. Between releases, this is a warning.",
    "Move models with `onnxdiff upgrade` or `downgrade`; never edit the opset number alone.",
)
RESTRICTION_ADDED = _schema(
    "schema-restriction-added",
    Severity.BREAKING,
    "A version refuses nodes that were valid, by a rule in its description. Between releases, a warning.",
)
ATTRIBUTE_ADDED = _schema(
    "schema-attribute-added",
    Severity.INFO,
    "An operator gains an attribute. A required one is breaking in place, and a warning in a new version.",
)
ATTRIBUTE_REMOVED = _schema(
    "schema-attribute-removed",
    Severity.BREAKING,
    "An operator loses an attribute. In a new version, this is a warning.",
)
ATTRIBUTE_CHANGED = _schema(
    "schema-attribute-changed",
    Severity.BREAKING,
    "An attribute changes type or need. In a new version, a warning; becoming optional is info.",
)
ATTRIBUTE_BECAME_INPUT = _schema(
    "schema-attribute-became-input",
    Severity.BREAKING,
    "What was an attribute is now an input. In a new version, this is a warning.",
)
DEFAULT_CHANGED = _schema(
    "schema-default-changed",
    Severity.BREAKING,
    "An attribute's default differs. In a new version, or dropped, a warning; a first one is info.",
    "Write the old value on the nodes that leave the attribute out.",
)
PARAMETER_ADDED = _schema(
    "schema-parameter-added",
    Severity.INFO,
    "An operator gains an input or output. If required: breaking in place, a warning in a new version.",
)
PARAMETER_REMOVED = _schema(
    "schema-parameter-removed",
    Severity.BREAKING,
    "An operator loses an input or output. In a new version, this is a warning.",
)
PARAMETER_DESCRIBED = _schema(
    "schema-parameter-described",
    Severity.INFO,
    "An input or output has another name or differentiability tag. Nodes refer to neither.",
    _NOTHING,
)
ARITY_CHANGED = _schema(
    "schema-arity-changed",
    Severity.BREAKING,
    "An input or output moves, or takes another number of values. Stricter in a new version is a warning; "
    "looser is info.",
)
TYPES_ADDED = _schema("schema-types-added", Severity.INFO, "An operator takes more types.", _NOTHING)
TYPES_REMOVED = _schema(
    "schema-types-removed",
    Severity.BREAKING,
    "An operator takes fewer types. In a new version, this is a warning.",
    "Cast around the nodes that use those types. `compare --model` says whether a model does.",
)
TYPES_TIED = _schema(
    "schema-types-tied",
    Severity.BREAKING,
    "Two inputs that could differ in type must now agree. In a new version, this is a warning.",
)
FUNCTION_CHANGED = _schema(
    "schema-function-changed",
    Severity.WARNING,
    "An operator's function body changes in place. Runtimes without a kernel run it. A new body is info.",
    "Compare results on a runtime that expands the operator.",
)
DESCRIPTION_CHANGED = Rule(
    "schema-description-changed",
    Area.COSMETIC,
    Severity.INFO,
    "Only the text that describes an operator version differs.",
    _NOTHING,
)
SCHEMAS_UNREAD = Rule(
    "schemas-unread",
    Area.SCHEMA,
    Severity.WARNING,
    "A wheel is no known release, and its code was not run or would not load, so no schemas were compared.",
    "If you trust the wheel, pass --trust on a Python and platform that it was built for.",
    undecided=True,
)
MODEL_UNSUPPORTED = _schema(
    "schema-model-unsupported",
    Severity.BREAKING,
    "A release cannot load the model. When that is the first of the two releases, this is a warning.",
    "Convert the model to an opset that the release has, or use another release.",
)
STARTS_LOADING = _schema(
    "onnxruntime-starts-loading",
    Severity.INFO,
    "The second onnxruntime release loads an opset, an operator, a type or a model that the first does not.",
    "Nothing to do.",
)
STOPS_LOADING = _schema(
    "onnxruntime-stops-loading",
    Severity.BREAKING,
    "The second onnxruntime release does not load what the first does. If neither does, it is a warning.",
    "Convert the models that use it with `convert --for`, or stay on the first release.",
)
FAULT_ADDED = _schema(
    "onnxruntime-fault-added",
    Severity.WARNING,
    "Only the second onnxruntime release has a known fault. It is breaking for a model that meets it.",
    "See with --model whether your models meet it.",
)
FAULT_FIXED = _schema(
    "onnxruntime-fault-fixed",
    Severity.INFO,
    "Only the first onnxruntime release has a known fault.",
    "Nothing to do.",
)
DOCS_STALE = _schema(
    "schema-docs-stale",
    Severity.BREAKING,
    "A page that `schema docs` writes is missing, or differs from what the source gives now.",
    "Run the command without --check, and commit the pages.",
)
DESCRIPTIONS_MISSING = _schema(
    "schema-descriptions-missing",
    Severity.WARNING,
    "The pages have signatures but no descriptions, which only a release that is loaded can give.",
    "Use `installed`, or a wheel for this Python and platform with --trust.",
)
