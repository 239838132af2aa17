"""Rules for checking a repository's models against a revision and a policy."""

from onnxdiff.findings import Area, Rule, Severity
from onnxdiff.rules import catalogue

MODEL_DELETED = Rule(
    "model-deleted",
    Area.INTERFACE,
    Severity.BREAKING,
    "A model that the revision has is gone from the repository.",
    "Restore it, or record that it was meant with `onnxdiff check --accept`.",
)
MODEL_MOVED = Rule(
    "model-moved",
    Area.INTERFACE,
    Severity.WARNING,
    "A model has another path than at the revision. Its content is compared as usual.",
    "Update whatever loads it by its old path.",
)
MODEL_NEW = Rule(
    "model-new",
    Area.INTERFACE,
    Severity.INFO,
    "A model is not in the revision, so it is validated and not compared.",
    "Nothing to do.",
)
MODEL_INVALID = Rule(
    "model-invalid",
    Area.GRAPH,
    Severity.BREAKING,
    "A new or changed model fails onnx's full checker. It is a warning if it failed at the revision too.",
    "Fix what the checker names. If your runtime loads the model as it is, accept the finding.",
)
MODEL_DAMAGED = Rule(
    "model-damaged",
    Area.GRAPH,
    Severity.BREAKING,
    "A model file is damaged, is no ONNX model or lacks its external data. It cannot be ignored or accepted.",
    "Export it again, add its data to git, or list it under `exclude` if it is not meant to load.",
)
MODEL_UNCHECKED = Rule(
    "model-unchecked",
    Area.GRAPH,
    Severity.WARNING,
    "A model could not be checked, as when Git LFS content or its earlier version is not to be had.",
    "Do what the message says, choose another revision with --against, or list the model under `exclude`.",
    undecided=True,
)
DATA_UNTRACKED = Rule(
    "external-data-untracked",
    Area.WEIGHTS,
    Severity.WARNING,
    "A tracked model needs a data file that git does not track, so no other clone can load it.",
    "Add the file with `git add`.",
)
CONTENT_UNPINNED = Rule(
    "content-unpinned",
    Area.WEIGHTS,
    Severity.BREAKING,
    "A model's data, or the target of its link, is outside git, and no accepted finding has its content.",
    "If the content is right, pin it with `onnxdiff check --accept`. It then fails only when it changes.",
)
PULL_REQUEST_UNCHECKED = Rule(
    "pull-request-unchecked",
    Area.GRAPH,
    Severity.WARNING,
    "The job is for a pull request, but its checkout has no commit that the target lacks.",
    "Check out the pull request, or name the revision with --against.",
    undecided=True,
)
DATA_AMBIGUOUS = Rule(
    "external-data-ambiguous",
    Area.WEIGHTS,
    Severity.WARNING,
    "git gave the diff driver a model file that was committed with several versions of its external data.",
    "Name the revisions: `onnxdiff compare REV:path REV:path`.",
    undecided=True,
)
OPSET_NOT_ALLOWED = Rule(
    "opset-not-allowed",
    Area.OPSET,
    Severity.BREAKING,
    "A model imports an opset outside the range that the policy allows.",
    "Move it into the range with `onnxdiff upgrade` or `onnxdiff downgrade`, or change `opsets`.",
)
OPERATOR_BANNED = Rule(
    "operator-banned",
    Area.GRAPH,
    Severity.BREAKING,
    "A model uses an operator that the policy bans.",
    "Export the model without it, or change `banned-operators`.",
)
ACCEPTANCE_STALE = Rule(
    "acceptance-stale",
    Area.COSMETIC,
    Severity.INFO,
    "An accepted finding no longer occurs, because the change was merged, undone or changed again.",
    "Run `onnxdiff check --accept` to drop it.",
)


def is_waivable(rule_id: str) -> bool:
    """Whether a policy or a baseline may silence it. None may where something went unchecked."""
    rule = catalogue().get(rule_id)
    return rule is None or not (rule.undecided or rule is MODEL_DAMAGED)
