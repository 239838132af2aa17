"""Writes the registry of an onnx extension module as JSON. Usage: schema_probe.py REQUEST_JSON OUTPUT_FILE

It runs as a script in a process of its own, because a process can hold only one onnx. Old releases need
old interpreters, so it keeps to Python 3.6 and the standard library.
"""

import importlib
import importlib.machinery
import importlib.util
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any


def either(record: Any, name: str, name_before_1_14: str) -> Any:
    return getattr(record, name if hasattr(record, name) else name_before_1_14, None)


def enum_name(value: Any) -> str:
    return str(value).rpartition(".")[2].lower()


def dump_parameter(parameter: Any) -> Any:
    return {
        "name": parameter.name,
        "type": either(parameter, "type_str", "typeStr"),
        "option": enum_name(parameter.option),
        "homogeneous": either(parameter, "is_homogeneous", "isHomogeneous"),
        "differentiation": enum_name(
            either(parameter, "differentiation_category", "differentiationCategory")
        ),
        "description": parameter.description,
    }


def dump_functions(schema: Any) -> Any:
    if hasattr(schema, "function_opset_versions"):
        bodies = dict.fromkeys(schema.context_dependent_function_opset_versions)
        for opset in schema.function_opset_versions:
            bodies[opset] = schema.get_function_with_opset_version(opset).hex()
        return bodies
    if getattr(schema, "has_function", False):
        return {schema.since_version: schema._function_body.hex()}
    return {schema.since_version: None} if getattr(schema, "has_context_dependent_function", False) else {}


def dump_schema(schema: Any) -> Any:
    return {
        "domain": schema.domain,
        "name": schema.name,
        "version": schema.since_version,
        "doc": schema.doc or "",
        "deprecated": getattr(schema, "deprecated", False),
        "experimental": enum_name(schema.support_level) == "experimental",
        "inputs": [dump_parameter(parameter) for parameter in schema.inputs],
        "outputs": [dump_parameter(parameter) for parameter in schema.outputs],
        "min_inputs": schema.min_input,
        "min_outputs": schema.min_output,
        "attributes": [
            {
                "name": name,
                "type": enum_name(attribute.type),
                "required": attribute.required,
                "default": attribute._default_value.hex(),
                "description": attribute.description,
            }
            for name, attribute in schema.attributes.items()
        ],
        "constraints": [
            {"name": each.type_param_str, "types": each.allowed_type_strs, "description": each.description}
            for each in schema.type_constraints
        ],
        "functions": dump_functions(schema),
    }


def extension_alone(package_folder: str) -> Any:
    """The compiled module needs neither NumPy nor protobuf, unlike the package around it."""
    spec: Any = importlib.machinery.PathFinder.find_spec("onnx_cpp2py_export", [package_folder])
    if spec is None or spec.origin in (None, "namespace"):
        sys.exit("it holds no extension module for this Python and platform")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def extension_after_importing(modules: Any) -> Any:
    extension = importlib.import_module("onnx.onnx_cpp2py_export")
    sys.path.insert(0, "")
    for module in modules:
        if module.endswith(".py"):
            sys.path.insert(0, str(Path(module).parent))
            runpy.run_path(module)
        else:
            importlib.import_module(module)
    return extension


def contrib_schemas(standard_domains: Any) -> Any:
    """onnxruntime also lists the standard operators, as its own copy of onnx defines them."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    schemas = importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state").get_all_operator_schema()
    return [each for each in schemas if each.domain not in standard_domains or "contrib_ops" in each.file]


def main() -> None:
    request = json.loads(sys.argv[1])
    modules = request["modules"]
    defs = (extension_after_importing(modules) if modules else extension_alone(request["folder"])).defs
    opsets = defs.schema_version_map()
    contrib = contrib_schemas(opsets) if request["contrib"] else []
    schemas = [dump_schema(schema) for schema in [*contrib, *defs.get_all_schemas_with_history()]]
    Path(sys.argv[2]).write_text(json.dumps({"opsets": opsets, "schemas": schemas}), "utf-8")


if __name__ == "__main__":
    # Python puts this folder first, where its modules would hide the user's.
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    main()
