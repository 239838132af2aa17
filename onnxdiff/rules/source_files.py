"""Rules about the files inside onnx packages."""

from __future__ import annotations

from onnxdiff.findings import Area, Rule, Severity

_READ = "Pass --verbose to read the hunks."

KERNEL_CHANGED = Rule(
    "source-kernel-changed",
    Area.SOURCE,
    Severity.WARNING,
    "The code of an operator's reference kernel changes, so `onnx.reference` may compute something else.",
    f"{_READ} Regenerate expected values that came from the reference evaluator.",
)
FILE_CHANGED = Rule(
    "source-file-changed",
    Area.SOURCE,
    Severity.INFO,
    "A file changes beyond comments and style. In code that reference kernels share, this is a warning.",
    _READ,
)
FILE_ADDED = Rule("source-file-added", Area.SOURCE, Severity.INFO, "A file is new.", _READ)
FILE_REMOVED = Rule(
    "source-file-removed",
    Area.SOURCE,
    Severity.INFO,
    "A file is gone.",
    "Check that your code does not use it.",
)
BUILT_FILES_CHANGED = Rule(
    "source-built-files-changed",
    Area.SOURCE,
    Severity.INFO,
    "Compiled code, generated bindings or test data differ. Two builds of one release can differ here too.",
    "The JSON report lists the files.",
)
FILES_RESTYLED = Rule(
    "source-restyled",
    Area.COSMETIC,
    Severity.INFO,
    "Files differ only in comments, layout, the style of imports, annotations or line ends.",
    "Nothing to do.",
)
API_BROKEN = Rule(
    "source-api-broken",
    Area.SOURCE,
    Severity.BREAKING,
    "A public Python name is gone, or no longer takes the same calls. A new default or base is a warning.",
    "`compare --code PATH` says where your code uses it.",
)
API_UNREAD = Rule(
    "source-api-unread",
    Area.SOURCE,
    Severity.WARNING,
    "The Python sources of a package could not be parsed, so its API was not compared.",
    "Run onnxdiff on a Python that the package supports.",
    undecided=True,
)
CODE_UNREAD = Rule(
    "source-code-unread",
    Area.SOURCE,
    Severity.WARNING,
    "A file under --code may use onnx, and could not be parsed.",
    "Fix its syntax, run onnxdiff on the Python that it is written for, or name the other files.",
    undecided=True,
)
REQUIREMENT_CHANGED = Rule(
    "source-requirement-changed",
    Area.SOURCE,
    Severity.WARNING,
    "The package requires other packages or versions, or another Python. Dropped ones and extras are info.",
    "Check that your other pins allow it.",
)
