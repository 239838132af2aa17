import json

import pytest

import onnxdiff
from tests.schema.builders import wheel
from tests.support import cli, refusal

OLD = {
    "onnx/__init__.py": "from . import helper, mapping\nfrom .helper import make\nfrom .onnx_pb import Proto",
    "onnx/mapping.py": "TYPES = {}",
    "onnx/helper.py": """
def gone(): ...
def _private(): ...
def kept(): ...
def make(arr, name=None, doc=""): ...
def shifted(a, b=0, c=0): ...
def retuned(a, mode="x"): ...
def demanding(a): ...
class Runner:
    def __init__(self, model, fast=True):
        self.cache = {}
    def run(self, x, y=0): ...
    def reset(self): ...
""",
    "onnx/reference/__init__.py": "",
    "onnx/reference/ops/__init__.py": "",
    "onnx/reference/ops/op_old.py": "class Old: ...",
}
NEW = {
    "onnx/__init__.py": "from onnx import helper\nfrom onnx.helper import make\nfrom onnx.onnx_pb import *",
    "onnx/helper.py": """
def kept(): ...
def make(array, name=None, *, doc=""): ...
def shifted(a, c=0): ...
def retuned(a, mode="y"): ...
def demanding(a, b): ...
class Runner:
    def __init__(self, model): ...
    def run(self, x): ...
""",
    "onnx/reference/__init__.py": "",
    "onnx/reference/ops/__init__.py": "",
}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    return wheel(folder, "9.0", OLD), wheel(folder, "9.1", NEW)


@pytest.fixture
def compared(wheels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compare(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return onnxdiff.compare(*wheels, code=".")

    return compare


def hits(report, severity="breaking"):
    found = (each for each in report.findings if each.severity == severity)
    return [
        (each.subject.removeprefix("onnx."), use["line"]) for each in found for use in each.details["uses"]
    ]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import onnx; onnx.helper.gone()", "helper.gone"),
        ("import onnx.helper as h; f = h.gone", "helper.gone"),
        ("from onnx.helper import kept, gone as g", "helper.gone"),
        ("from onnx.helper import *; gone()", "helper.gone"),
        ("from onnx import *; helper._private()", "helper._private"),
        ("import onnx as o; h = o.helper; h = h.gone", "helper.gone"),
        ("import onnx; onnx.mapping.TYPES[1]", "mapping"),
        ("import onnx.mapping", "mapping"),
        ("import onnx; getattr(onnx, 'mapping')", "mapping"),
        ("import importlib; importlib.import_module('onnx.mapping')", "mapping"),
        ("from onnx.reference.ops.op_old import Old", "reference.ops.op_old"),
        ("import onnx; onnx.make(arr=1)", "helper.make"),
        ("import onnx; onnx.make(1, 'n', 'doc')", "helper.make"),
        ("import onnx, functools; functools.partial(onnx.make, arr=1)", "helper.make"),
        ("from onnx.helper import shifted; shifted(1, 2)", "helper.shifted"),
        ("from onnx.helper import demanding; demanding(1)", "helper.demanding"),
        ("from onnx.helper import Runner; Runner(1, fast=False)", "helper.Runner.__init__"),
        ("from onnx.helper import Runner; r = Runner(1); r.run(1, 2)", "helper.Runner.run"),
        ("from onnx.helper import Runner; Runner(1).cache", "helper.Runner.cache"),
        ("from onnx.helper import Runner\ndef f(r: Runner | None): r.reset()", "helper.Runner.reset"),
        ("import onnx\nclass A(onnx.helper.Runner):\n def f(self): self.reset()", "helper.Runner.reset"),
        (
            "import onnx\nclass A(onnx.helper.Runner):\n def __init__(self): super().__init__(1, 2)",
            "helper.Runner.__init__",
        ),
        (
            "import onnx\nclass A:\n def f(self): self.r = onnx.helper.Runner()\n def g(self): self.r.reset",
            "helper.Runner.reset",
        ),
        ("def load():\n global onnx\n import onnx\ndef f(): onnx.mapping", "mapping"),
        ("try: from onnx import helper\nexcept ImportError: helper = None\nhelper.gone()", "helper.gone"),
    ],
)
def test_a_use_that_stops_working_is_found_on_its_line(compared, source, name):
    report = compared({"a.py": source})
    assert (report.outcome, hits(report)) == (1, [(name, source.count("\n") + 1)])


@pytest.mark.parametrize(
    "source",
    [
        "import onnx; onnx.make(1, name='n', doc='d'); onnx.helper.kept(); onnx.Proto.FLOAT",
        "from onnx.helper import *; shifted(1, c=2); retuned(1, 'x'); Runner(1).run(1)",
        "import onnx  # onnx.mapping\n'onnx.helper.gone'",
        "from onnx import helper\ndef f(helper): helper.gone()\n[helper.gone for helper in ()]",
        "from onnx.helper import *\ndef gone(): ...\ngone()",
        "from torch import onnx; onnx.mapping",
        "from .onnx import mapping",
        "import onnx; onnx.helper.never_existed; onnx.helper.demanding(1, b=2)",
        "import onnx\nclass A(onnx.helper.Runner):\n def reset(self): ...\n def f(self): self.reset()",
        "import onnx\nclass A(onnx.helper.Runner):\n def __init__(self, a, b): ...\nA(1, 2)",
        "import onnx\nonnx.helper.Runner.run(object(), 1)",
        "import onnx\nx = onnx.helper\n" + "".join(f"x = x.part{index}\n" for index in range(60)),
    ],
)
def test_what_keeps_working_passes(compared, source):
    report = compared({"a.py": source})
    assert (report.outcome, report.findings) == (0, ())


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("try: from onnx import mapping\nexcept ImportError: mapping = None\nmapping.TYPES", "mapping"),
        ("import onnx\nif hasattr(onnx, 'mapping'): onnx.mapping", "mapping"),
        ("import onnx\nif onnx.__version__ < '2': onnx.make(arr=1)", "helper.make"),
        ("import onnx; getattr(onnx, 'mapping', None)", "mapping"),
        ("import onnx; onnx.helper.retuned(1)", "helper.retuned"),
        ("import onnx; onnx.helper.Runner(1, **options)", "helper.Runner.__init__"),
        ("import onnx; onnx.helper.Runner\ndef f(unknown): unknown.reset()", "helper.Runner.reset"),
    ],
)
def test_what_is_guarded_or_uncertain_is_a_warning(compared, source, name):
    report = compared({"a.py": source})
    assert (hits(report), {subject for subject, _ in hits(report, "warning")}) == ([], {name})


def test_names_are_followed_through_the_users_own_modules(compared):
    files = {
        "src/app/__init__.py": "from .compat import *\nfrom .one import *",
        "src/app/compat.py": "from onnx import helper as tools\nfrom . import *",
        "src/app/one.py": "from . import compat\n\ncompat.tools.gone()",
        "script.py": "from app import tools\ntools.gone()",
        "unrelated.py": "this is not Python",
        ".hidden/a.py": "import onnx.mapping",
        "env/pyvenv.cfg": "",
        "env/a.py": "import onnx.mapping",
    }
    report = compared(files)
    assert [each.message for each in report.findings] == [
        "onnx.helper.gone is removed. Used at script.py:2.",
        "onnx.helper.gone is removed. Used at src/app/one.py:3.",
    ]


def test_a_notebook_is_read_around_its_magics(compared):
    cells = [
        ("markdown", ["onnx.mapping"]),
        ("code", ["!pip install \\\n  onnx\n", "import onnx\n", "files = !ls\n", "onnx.helper?"]),
        ("code", ["%%bash\n", "echo $(onnx.mapping)"]),
        ("code", "if True:\n    %load_ext x\n%time onnx.helper.gone()"),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": source} for kind, source in cells]}
    [finding] = compared({"n.ipynb": json.dumps(notebook)}).findings
    assert finding.message == "onnx.helper.gone is removed. Used at n.ipynb:cell 4:3."


@pytest.mark.parametrize(
    "source",
    [b"\xef\xbb\xbfimport onnx\r\nonnx.mapping\r\n", b"# coding: latin-1 \xe9\nimport onnx.mapping"],
)
def test_a_file_reads_as_python_reads_it(compared, source):
    assert hits(compared({"a.py": source})) == [("mapping", 2)]


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "import onnx\nprint 'old'"},
        {"a.py": "import onnx.mapping".encode("utf-16")},
        {"a.ipynb": '{"worksheets": "onnx"}'},
        {"a.ipynb": "onnx"},
    ],
)
def test_a_file_that_cannot_be_parsed_is_no_pass(compared, files):
    report = compared(files)
    assert (report.outcome, [each.rule for each in report.findings]) == (3, ["source-code-unread"])


def test_a_release_that_cannot_be_parsed_is_no_pass(tmp_path, wheels):
    (tmp_path / "a.py").write_text("from onnx.helper import kept")
    for broken in ("onnx/helper.py", "onnx/__init__.py"):
        report = onnxdiff.compare(wheels[0], wheel(tmp_path, "9.2", NEW | {broken: "def"}), code=tmp_path)
        assert (report.outcome, [each.rule for each in report.findings]) == (3, ["source-api-unread"])


def test_the_command_takes_several_paths_and_runs_none(wheels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.py").write_text("open('ran', 'w')\nimport onnx.mapping")
    (tmp_path / "tool").write_text("from onnx.helper import gone")
    code, out, _ = cli("compare", *wheels, "--code", "a.py", "--code", "tool", "--format", "github")
    assert (code, "file=a.py,line=2," in out, "file=tool,line=1," in out) == (1, True, True)
    assert not (tmp_path / "ran").exists()
    assert "no Python file" in refusal("compare", *wheels, "--code", "empty")
    assert "absent: No such file" in refusal("compare", *wheels, "--code", "absent")
    assert "leave out all" in refusal("compare", *wheels, "--code", "a.py", "--only", "schema")
    assert "has no files" in refusal("compare", "opset:11", "opset:13", "--code", "a.py")
    assert "only to onnx releases" in refusal("compare", "a.onnx", "b.onnx", "--code", "a.py")
