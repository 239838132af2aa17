import ast
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxdiff.releases.compare import compare_releases
from onnxdiff.releases.contents.c_source import same_tokens
from onnxdiff.releases.contents.python_source import same_program
from tests.schema.builders import of_rule, wheel
from tests.support import cli, parse

OPS = "onnx/reference/ops"
USES_RUN = "\n\ndef f(x):\n    return Run(x)\n"
USES_NP = "\n\ndef f(x):\n    return np.exp(x)\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x = 'a'", '# Licence\n"""About."""\nx = (\n    u"a"\n)  # type: ignore'),
        ("from ._op import Run" + USES_RUN, "from onnx.reference.ops._op import Run" + USES_RUN),
        ("import numpy as np" + USES_NP, "from numpy import exp" + USES_NP.replace("np.", "")),
        ("import a, b\nb.f(a)", "import b\nimport unused\nimport a\nb.f(a)"),
        ("def f(x, y=1):\n    z = x", "def f(x: int, y: int = 1) -> None:\n    z: int\n    z: int = x"),
        ("x = y", "from typing import TYPE_CHECKING, cast\nif TYPE_CHECKING:\n    T = int\nx = cast('T', y)"),
    ],
)
def test_python_style_is_no_change(old, new):
    assert same_program(f"{OPS}/op_exp.py", old.encode(), new.encode())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x = 1", "x = 1.0"),
        ("x = 1", "x = True"),
        ("x = a", "x = 'a'"),
        ("x = '# a'", "x = '# b'"),
        ("import numpy as np" + USES_NP, "import cupy as np" + USES_NP),
        ("from ._op import Run" + USES_RUN, "from .._op import Run" + USES_RUN),
        ("from a import *", "from b import *"),
        ("from .op_a import A\nops = globals()", "from .op_a import A, B\nops = globals()"),
        ("if a:\n    b()\n    c()", "if a:\n    b()\nc()"),
        ("class P:\n    x: int", "class P:\n    y: int"),
        ('s = """\n\ndef a\n\ndef b"""', 's = """\n\ndef c\n\ndef b"""'),
        (
            'x\n\ndef a(): s = """\n\ndef b(): 1 # c\n\ndef c"""',
            'x\n\ndef a(): s = """\n\ndef b(): 1 # d\n\ndef c"""',
        ),
        ("print 'a'", "print 'b'"),
    ],
)
def test_python_changes_are_found(old, new):
    assert not same_program(f"{OPS}/op_exp.py", old.encode(), new.encode())


def test_imports_are_the_content_of_a_package():
    assert not same_program("onnx/__init__.py", b"from .a import x", b"from .a import x, y")


DEFINITIONS = [
    "def f():\n    return 1",
    "def f():\n    return 2",
    "@d\n\nclass A:\n    x = 1",
    's = """\n\ndef f"""',
    "y = 3",
    "def f():\n    return 1  # One.",
    "class A:\n    x = 1\n\n    def m(self):\n        return 1\n\n    def n(self):\n        return 1",
    "class A:\n    x = 1\n\n    def m(self):\n        return 2\n\n    def n(self):\n        return (1)",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(DEFINITIONS), min_size=1, max_size=4), st.data())
def test_skipping_shared_definitions_agrees_with_whole_trees(definitions, data):
    edited = data.draw(st.just(definitions) | st.permutations(definitions)).copy()
    edited[data.draw(st.integers(0, len(edited) - 1))] = data.draw(st.sampled_from(DEFINITIONS))
    old, new = "\n\n".join(definitions), "\n\n".join(edited)
    is_same = ast.dump(ast.parse(old)) == ast.dump(ast.parse(new))
    assert same_program("onnx/a.py", old.encode(), f"# Licence\n{new}".encode()) == is_same


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("int f(int a){return a;}", "/* Licence */\nint f(int a) {\n  // it's a\n  return a;\n}\n", True),
        ('s = "ab";', 's = "a"\n    "b";', True),
        ("#define F(x) x + 1\n", "#define F(x) \\\n  x + 1\n", True),
        ("vector<vector<int> > v;", "vector<vector<int>> v;", True),
        ('s = "http://a";', 's = "http://b";', False),
        ('s = R"DOC(" // a)DOC";', 's = R"DOC(" // b)DOC";', False),
        ('s = "a b";', 's = "ab";', False),
        ("c = '\"'; // \"\nx = 1;", "c = '\"'; // \"\nx = 2;", False),
        ("x = a - -b;", "x = a--b;", False),
        ("#define F (x)\n", "#define F(x)\n", False),
        ("#define A 1\nint b;", "#define A 1 int b;", False),
    ],
)
def test_cpp_is_compared_by_its_tokens(old, new, is_same):
    assert same_tokens(old.encode(), new.encode()) == is_same


def contents(tmp_path, before, after, metadata=("", ""), **options):
    old = wheel(tmp_path, "9.0", before, metadata=metadata[0])
    return compare_releases(old, wheel(tmp_path, "9.1", after, metadata=metadata[1]), **options)


def about_files(report):
    return {(each.rule, each.subject) for each in report.findings if each.rule.startswith("source-")}


BEFORE = {
    f"{OPS}/op_exp.py": "y = exp(x)\n",
    f"{OPS}/op_floor.py": "from ._op import Run\nRun()\n",
    f"{OPS}/op_max_pool.py": "from ._pool import pool\npool()\n",
    f"{OPS}/_pool.py": "size = 1\n",
    "onnx/common/old.h": "int a;\n",
    "onnx/checker.cc": "int a;\n",
    "onnx/backend/test/data/x.pb": b"\n\r\n",
}
AFTER = {
    f"{OPS}/op_exp.py": "y = exp(x).astype(t)\r\n",
    f"{OPS}/op_floor.py": "# Licence\r\nfrom onnx.reference.ops._op import Run\r\nRun()\r\n",
    f"{OPS}/op_max_pool.py": BEFORE[f"{OPS}/op_max_pool.py"],
    f"{OPS}/_pool.py": "size = 2\n",
    f"{OPS}/op_lp_pool.py": "p = 2\n",
    "onnx/checker.cc": "// Licence\r\nint  a;\r\n",
    "onnx/backend/test/data/x.pb": b"\n\n",
}


def test_real_changes_are_findings_and_style_is_counted(tmp_path):
    report = contents(tmp_path, BEFORE, AFTER)
    assert about_files(report) == {
        ("source-kernel-changed", "Exp"),
        ("source-file-changed", f"{OPS}/_pool.py"),
        ("source-file-added", "LpPool"),
        ("source-file-removed", "onnx/common/old.h"),
        ("source-built-files-changed", "test data"),
        ("source-restyled", "files"),
    }
    assert of_rule(report, "source-restyled")[0].details["count"] == 2
    assert ("reference kernels", "2", "1", "0", "1") in report.tables[0].rows
    hunks = [each["details"].get("hunks", "") for each in json.loads(report.to_json())["findings"]]
    assert any(each.endswith("-y = exp(x)\n+y = exp(x).astype(t)") for each in hunks)


def test_equal_wheels_have_no_source_findings(tmp_path):
    assert about_files(contents(tmp_path, AFTER, AFTER, ["Requires-Dist: numpy\n"] * 2)) == set()


def test_hunks_show_with_verbose(tmp_path):
    wheels = wheel(tmp_path, "9.0", BEFORE), wheel(tmp_path, "9.1", AFTER)
    assert "+size = 2" in cli("compare", *wheels, "--verbose").out
    assert "+size = 2" not in cli("compare", *wheels).out


def test_a_model_narrows_files_to_its_kernels_and_what_they_import(tmp_path):
    model = parse("g (float[1, 1, 2] x) => (float[1, 1, 2] y) { y = MaxPool<kernel_shape = [1]>(x) }", 13)
    assert about_files(contents(tmp_path, BEFORE, AFTER, models={"m": model})) == {
        ("source-file-changed", f"{OPS}/_pool.py")
    }


def test_breaks_in_the_public_api(tmp_path):
    before = """import math
def gone(): ...
def _private(): ...
def narrowed(a, b): ...
def widened(a): ...
def retuned(a=1): ...
def respelled(a=math.pi): ...
class Plain(object): ...
"""
    after = """from math import pi
def narrowed(a): ...
def widened(a, b=1): ...
def retuned(a=2): ...
def respelled(a=pi): ...
class Plain: ...
"""
    report = contents(tmp_path, {"onnx/helper.py": before}, {"onnx/helper.py": after})
    assert [(each.message, each.severity) for each in of_rule(report, "source-api-broken")] == [
        ("onnx.helper.gone is removed.", "breaking"),
        ("onnx.helper.narrowed loses the parameter b.", "breaking"),
        ("onnx.helper.retuned changes the default of a from 1 to 2.", "warning"),
    ]


@pytest.mark.parametrize("source", ["def", "x = 1\n" * 2**18], ids=["broken", "large"])
def test_an_api_that_cannot_be_parsed_is_undecided(tmp_path, source):
    assert of_rule(contents(tmp_path, {}, {"onnx/__init__.py": source}), "source-api-unread")


def test_requirements_are_compared_by_meaning(tmp_path):
    before = "Requires-Dist: typing-extensions (>=3.6)\nRequires-Dist: six\nRequires-Python: >=3.8\n"
    after = "Requires-Dist: typing_extensions>=3.6\nRequires-Dist: numpy>=2\nRequires-Python: >=3.9\n"
    findings = of_rule(contents(tmp_path, {}, {}, (before, after)), "source-requirement-changed")
    assert [(each.old, each.new, each.severity) for each in findings] == [
        (None, "numpy>=2", "warning"),
        ("python>=3.8", "python>=3.9", "warning"),
        ("six", None, "info"),
    ]
