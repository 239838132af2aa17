"""Small registries and wheels for the tests of this folder."""

import zipfile
from pathlib import Path

import onnx

from onnxdiff.schema.records import Operator, Parameter
from onnxdiff.schema.snapshot import Snapshot, in_order

FLOAT, DOUBLE, INT8 = "tensor(float)", "tensor(double)", "tensor(int8)"
X, Y = Parameter("X", "T"), Parameter("Y", "T")

# Stands in for the compiled module, with the camelCase names of releases before 1.14.
EXTENSION = """
from types import SimpleNamespace as Record
x = Record(name="X", typeStr="T", option="FormalParameterOption.Single", description="The data.")
schema = Record(
    domain="", name="Twist", since_version=1, doc="Twists.", support_level="SupportType.COMMON",
    inputs=[x], outputs=[x], min_input=1, min_output=1, attributes={},
    type_constraints=[Record(type_param_str="T", allowed_type_strs=%r, description="")],
)
defs = Record(schema_version_map=lambda: {"": (1, 1)}, get_all_schemas_with_history=lambda: [schema])
"""


def operator(name="Twist", version=1, domain="", **fields):
    usual = {"inputs": (X,), "outputs": (Y,), "constraints": {"T": (DOUBLE, FLOAT)}}
    return Operator(domain, name, version, **usual | fields)


def registry(*operators, opset=1, **fields):
    return Snapshot("1.0", {"": (1, opset)}, in_order(operators), **fields)


def wheel(folder, version, files=None, *, project="onnx", metadata=""):
    info = f"{project}-{version}.dist-info"
    members = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{project}/__init__.py": "",
    }
    path = Path(folder, f"{project}-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | (files or {})).items():
            archive.writestr(name, content)
    return path


def loadable(*types):
    return {"onnx/onnx_cpp2py_export.py": EXTENSION % (list(types),)}


def tripwire(marker):
    """Files that leave `marker` behind if any of them is run."""
    code = f"open({str(marker)!r}, 'w').close()\n"
    return {"onnx/__init__.py": code, "onnx/onnx_cpp2py_export.py": code}


def installed_schema_sources():
    """The installed release's schema sources, as its Windows wheel has them."""
    package = Path(onnx.__file__).parent
    paths = [package / "onnx.proto", *package.glob("defs/**/*.cc"), *package.glob("defs/**/*.h")]
    return {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        .replace(b"\r", b"")
        .replace(b"\n", b"\r\n")
        for path in paths
    }


def of_rule(report, rule):
    return [finding for finding in report.findings if finding.rule == rule]
