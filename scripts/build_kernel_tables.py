"""Rebuild the tables of onnxruntime's CPU kernels that ship in the package, from each release itself.

    python scripts/build_kernel_tables.py 1.33

It reads every minor release from 1.15 to the one named, which onnxdiff installs into its cache. Run it on
x86-64 Linux with Python 3.11, the last that 1.15 has a wheel for, and with the newest onnx.

A release lists its schemas and kernels. The rest is found by loading models of one node: the newest IR
version and opsets, the element types, and which function bodies it loads. 1.15 lists nothing, so each kernel
of 1.16 is tried on it.
"""

import argparse
import gzip
import json
import math
import subprocess
import sys
from collections import defaultdict
from functools import partial
from itertools import count, product, takewhile

import onnx
from onnx import AttributeProto, TensorProto, helper
from onnx.defs import OpSchema

from onnxdiff.model import load
from onnxdiff.opsets.schemas import has_body, schema_at
from onnxdiff.options import RunOptions, parse_runtime
from onnxdiff.runtime import RuntimeFailure, runtime_named
from onnxdiff.runtime.engines.foreign.installation import installed
from onnxdiff.runtime.engines.foreign.libraries import LIBRARIES
from onnxdiff.runtime.engines.foreign.process import stop_workers
from onnxdiff.runtime.kernel_tables.tables import FILE
from onnxdiff.util.atomic import replacing

OLDEST_MINOR = 15
UNBOUNDED = 2**31 - 1
MOST_COMBINATIONS = 300
"""Past this many, the type parameters of a function body are varied one at a time."""
DOMAINS = (
    *onnx.defs.C.schema_version_map(),
    *("com.microsoft", "com.microsoft.experimental", "com.microsoft.nchwc", "com.ms.internal.nhwc"),
    "org.pytorch.aten",
)
ELEMENT_TYPES = {f"tensor({name.lower()})": number for name, number in TensorProto.DataType.items() if number}

REGISTRY = """
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, sys.argv[1])
from onnxruntime.capi import _pybind_state as state
kernels = [
    (k.domain, k.op_name, *k.version_range, k.type_constraints)
    for k in state.get_all_opkernel_def() if k.provider == "CPUExecutionProvider"
]
schemas = [
    dict(
        domain=s.domain, name=s.name, version=s.since_version, deprecated=s.deprecated,
        inputs=[p.typeStr for p in s.inputs], outputs=[p.typeStr for p in s.outputs],
        min_inputs=s.min_input, max_inputs=s.max_input, min_outputs=s.min_output,
        attributes={name: (int(a.type), a.required) for name, a in s.attributes.items()},
        types={p.typeStr: sorted(p.types) for p in [*s.inputs, *s.outputs]},
    )
    for s in state.get_all_operator_schema()
]
print(json.dumps([kernels, schemas]))
"""

PLACEHOLDERS = {
    AttributeProto.FLOAT: 1.0,
    AttributeProto.INT: 1,
    AttributeProto.STRING: "NONE",
    AttributeProto.FLOATS: [1.0],
    AttributeProto.INTS: [1, 1],
    AttributeProto.STRINGS: ["a"],
}
"""For required attributes."""
OUTPUT_TYPE_ATTRIBUTES = "to", "dtype", "output_datatype"
NODES = {
    "CausalConvWithState": {"shapes": [[1, 2, 4], [2, 1, 2]]},
    "Clip": {"inputs": 3},
    "DepthToSpace": {"shapes": [[1, 4, 2, 2]]},
    "LinearAttention": {"shapes": [[1, 2, 2]] * 3, "update_rule": "linear"},
    "RotaryEmbedding": {"shapes": [[1, 1, 2, 4], [1, 2, 2], [1, 2, 2]]},
    "SpaceToDepth": {"shapes": [[1, 4, 2, 2]]},
}
"""What the function bodies of these depend on."""
NO_KERNEL = "Could not find an implementation", "Failed to find kernel", "Kernel not found", "MLDataType for"
NO_SCHEMA = "is not a registered function/op", "No Op registered"


class Prober:
    def __init__(self, minor):
        self.minor, self.runtime = minor, runtime_named(f"onnxruntime==1.{minor}")
        self.ir_version = newest(lambda version: not self.failure(passing("tensor(float)", ir=version)), 3)
        self.opsets = {}
        for domain in DOMAINS:
            if not self.imports(domain, 1000):
                self.opsets[domain] = newest(partial(self.imports, domain), 1)
        self.element_types = [spelled for spelled in ELEMENT_TYPES if not self.failure(passing(spelled))]

    def failure(self, model):
        try:
            self.runtime(load(model), RunOptions()).load()
        except RuntimeFailure as error:
            return error.cause
        return ""

    def imports(self, domain, opset):
        return not self.failure(passing("tensor(float)", {domain: opset}))

    def knows(self, spelled):
        return any(element in spelled for element in self.element_types) and type_proto(spelled) is not None

    def registry(self):
        """Each schema, with its kernels."""
        folder = installed(parse_runtime(self.runtime.label), LIBRARIES["onnxruntime"])
        kernels, schemas = json.loads(subprocess.check_output([sys.executable, "-ISc", REGISTRY, folder]))
        by_name = defaultdict(list)
        for domain, name, *kernel in kernels:
            by_name[domain, name].append(kernel)
        for schema in schemas:
            version = schema["version"]
            schema["kernels"] = [
                {parameter: allowed for parameter, allowed in types.items() if parameter in schema["types"]}
                for first, last, types in by_name[schema["domain"], schema["name"]]
                # A kernel without a last version serves its first alone.
                if first == version or first < version <= last < UNBOUNDED
            ]
        return [schema for schema in schemas if schema["version"] <= self.opsets[schema["domain"]]]

    def of_those_in(self, later):
        """What it has of a later release's schemas and kernels. A probe that is invalid says nothing."""
        for schema in (dict(each) for each in later if each["version"] <= self.opsets[each["domain"]]):
            first = {parameter: allowed[0] for parameter, allowed in schema["types"].items()}
            if not schema["deprecated"] and is_any(
                NO_SCHEMA, self.failure(one_node(schema, schema["version"], first))
            ):
                continue
            if not standard(schema):
                schema["attributes"] = {
                    name: kind
                    for name, kind in schema["attributes"].items()
                    if f"Unrecognized attribute: {name} "
                    not in self.failure(one_node(schema, schema["version"], first, name))
                }
            schema["kernels"] = [part for kernel in schema["kernels"] for part in self.parts(schema, kernel)]
            yield schema

    def parts(self, schema, kernel):
        first = {parameter: allowed[0] for parameter, allowed in schema["types"].items()}
        varied = {p: [t for t in kernel[p] if self.knows(t)] for p in free_parameters(schema) if p in kernel}
        if any(type_proto(spelled) is None for types in kernel.values() for spelled in types):
            return [kernel]  # Maps and sparse tensors.
        fixed = first | {parameter: allowed[0] for parameter, allowed in kernel.items() if allowed}
        found = [
            types
            for types in combinations(varied)
            if not is_any(NO_KERNEL, self.failure(one_node(schema, schema["version"], fixed | types)))
        ]
        return [kernel | signature for signature in merged(found)]

    def body(self, schema, opset):
        """The types without a kernel that load all the same."""
        varied = {p: [t for t in schema["types"][p] if self.knows(t)] for p in free_parameters(schema)}

        def has_kernel(types):
            return any(all(types[p] in k[p] for p in types if p in k) for k in schema["kernels"])

        def loads(types):
            return not self.failure(one_node(schema, opset, types))

        if math.prod(map(len, varied.values())) <= MOST_COMBINATIONS:
            return merged([types for types in combinations(varied) if not has_kernel(types) and loads(types)])
        usual = {p: "tensor(float)" if "tensor(float)" in ts else ts[0] for p, ts in varied.items()}
        return [{p: [t for t in ts if loads(usual | {p: t})] for p, ts in varied.items()}] * loads(usual)

    def record(self, schema, last_opset):
        if schema["deprecated"]:
            return None
        record = {key: schema[key] for key in ("inputs", "outputs", "kernels")}
        if not (known := standard(schema)):
            record["attributes"] = sorted(schema["attributes"])
            record |= {"max_inputs": schema["max_inputs"]} if schema["max_inputs"] < UNBOUNDED else {}
        elif has_body(known):
            record["body"] = []
            for opset in range(schema["version"], last_opset + 1):
                body = self.body(schema, opset)
                if not record["body"] or record["body"][-1][1] != body:
                    record["body"].append([opset, body])
            if not (schema["kernels"] or any(body for _, body in record["body"])):
                usual = {parameter: allowed[0] for parameter, allowed in schema["types"].items()}
                why = self.failure(one_node(schema, last_opset, usual))
                print(f"  {schema['name']}-{schema['version']} never loads; is its probe valid? {why}")
        return record


def newest(is_taken, start):
    return max(takewhile(is_taken, count(start)))


def is_any(phrases, text):
    return any(phrase in text for phrase in phrases)


def standard(schema) -> OpSchema | None:
    known = schema_at(schema["domain"], schema["name"], schema["version"])
    return known if known and known.since_version == schema["version"] else None


def output_type_attribute(schema):
    is_free = schema["outputs"] and schema["outputs"][0] not in schema["inputs"]
    return next((name for name in OUTPUT_TYPE_ATTRIBUTES if is_free and name in schema["attributes"]), None)


def free_parameters(schema):
    """Those that a node chooses. The rest follow from them."""
    chosen = [*schema["inputs"], *schema["outputs"][: bool(output_type_attribute(schema))]]
    return list(dict.fromkeys(chosen))


def combinations(varied):
    return [dict(zip(varied, types, strict=True)) for types in product(*varied.values())]


def merged(found):
    """Few signatures that allow just these combinations."""
    signatures = [{parameter: (spelled,) for parameter, spelled in types.items()} for types in found]
    for parameter in found[0] if found else ():
        groups = defaultdict(tuple)
        for signature in signatures:
            groups[tuple(item for item in signature.items() if item[0] != parameter)] += signature[parameter]
        signatures = [dict(rest) | {parameter: tuple(sorted(types))} for rest, types in groups.items()]
    return signatures


def type_proto(spelled, shape=None):
    kind, _, inner = spelled[:-1].partition("(")
    if kind == "tensor":
        return helper.make_tensor_type_proto(ELEMENT_TYPES[spelled], shape)
    wrap = {"seq": helper.make_sequence_type_proto, "optional": helper.make_optional_type_proto}.get(kind)
    return wrap(element) if wrap and (element := type_proto(inner)) else None


def model_of(nodes, inputs, outputs, opsets, ir=7):
    imports = [helper.make_opsetid(*opset) for opset in ({"": 13} | opsets).items()]
    graph = helper.make_graph(nodes, "probe", inputs, outputs)
    return helper.make_model(graph, opset_imports=imports, ir_version=ir)


def passing(spelled, opsets=None, ir=7):
    value = helper.make_value_info("x", type_proto(spelled))
    return model_of([], [value], [value], opsets or {}, ir)


def one_node(schema, opset, types, attribute=None):
    """With the required inputs and attributes, and the optional inputs that have a type of their own."""
    attributes = dict(NODES.get(schema["name"], {}))
    shapes, least = attributes.pop("shapes", []), attributes.pop("inputs", schema["min_inputs"])
    inputs, names = [], []
    for position, parameter in enumerate(schema["inputs"]):
        is_given = position < least or (
            parameter not in schema["inputs"][:position] and len(schema["types"][parameter]) > 1
        )
        names.append(f"x{position}" if is_given else "")
        if is_given:
            known = type_proto(types[parameter], shapes[position] if position < len(shapes) else None)
            inputs.append(helper.make_value_info(names[-1], known or type_proto("tensor(float)")))
    while names and not names[-1]:
        names.pop()
    for name, (kind, is_required) in schema["attributes"].items():
        if (is_required or name == attribute) and kind in PLACEHOLDERS:
            attributes.setdefault(name, PLACEHOLDERS[kind])
    if (name := output_type_attribute(schema)) and schema["attributes"][name][0] == AttributeProto.INT:
        attributes[name] = ELEMENT_TYPES.get(types[schema["outputs"][0]], TensorProto.FLOAT)
    if schema["name"] == "SequenceMap":
        del names[1:], inputs[1:]
    attributes |= subgraphs(schema, inputs)
    outputs = [f"y{position}" for position in range(max(1, schema["min_outputs"]))]
    node = helper.make_node(schema["name"], names, outputs, domain=schema["domain"], **attributes)
    return model_of(
        [node], inputs, map(helper.make_empty_tensor_value_info, outputs), {schema["domain"]: opset}
    )


def subgraphs(schema, inputs):
    """Each passes the node's last input on."""

    def graph(*pairs):
        nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name, _ in pairs]
        taken, given = ([helper.make_value_info(name + end, t) for name, t in pairs] for end in ("", "_out"))
        return helper.make_graph(nodes, "body", taken, given)

    match schema["name"]:
        case "SequenceMap":
            return {"body": graph(("a", inputs[0].type.sequence_type.elem_type))}
        case "Scan":
            return {"body": graph(("a", inputs[-1].type))}
        case "Loop":
            body = graph(
                ("i", type_proto("tensor(int64)")), ("on", type_proto("tensor(bool)")), ("a", inputs[-1].type)
            )
            del body.output[0]
            return {"body": body}
        case "If":
            branch = graph((inputs[0].name, inputs[0].type))
            del branch.input[:]
            return {"then_branch": branch, "else_branch": branch}
    return {}


def records(prober, schemas):
    versions = defaultdict(list)
    for schema in schemas:
        versions[schema["domain"], schema["name"]].append(schema["version"])
    for schema in schemas:
        domain, name, version = schema["domain"], schema["name"], schema["version"]
        last = min((v - 1 for v in versions[domain, name] if v > version), default=prober.opsets[domain])
        # onnxruntime makes these itself, for other providers.
        if domain != "com.ms.internal.nhwc":
            yield domain, name, version, prober.record(schema, last)


def packed(releases, found):
    """`found` has the records of each release."""
    type_sets, rows = {}, defaultdict(int)

    def index(types):
        return type_sets.setdefault(tuple(sorted(types)), len(type_sets))

    def indexed(signatures):
        ordered = sorted(sorted((p, sorted(types)) for p, types in each.items()) for each in signatures)
        return [{parameter: index(types) for parameter, types in each} for each in ordered]

    for number, each in enumerate(found):
        for *key, record in sorted(each, key=lambda row: row[:3]):
            if record:
                record["kernels"] = indexed(record["kernels"])
                for entry in record.get("body", ()):
                    entry[1] = indexed(entry[1])
            rows[*key, json.dumps(record)] |= 1 << number
    operators = defaultdict(lambda: defaultdict(list))
    for (domain, name, version, record), bits in sorted(rows.items()):
        operators[domain][name].append([version, bits, json.loads(record)])
    releases = [release | {"element_types": index(release["element_types"])} for release in releases]
    content = {"releases": releases, "type_sets": list(type_sets), "operators": operators}
    return gzip.compress(json.dumps(content, separators=(",", ":")).encode(), mtime=0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("newest", help="the newest release, such as 1.33")
    releases, found = [], []
    for minor in range(OLDEST_MINOR, int(parser.parse_args().newest.split(".")[1]) + 1):
        prober = Prober(minor)
        print(f"{prober.runtime.title}: IR {prober.ir_version}, opset {prober.opsets['']}", flush=True)
        schemas = prober.registry() if minor > 15 else list(prober.of_those_in(Prober(16).registry()))
        found.append(list(records(prober, schemas)))
        fields = {name: getattr(prober, name) for name in ("ir_version", "opsets", "element_types")}
        releases.append({"version": prober.runtime.version, **fields})
        stop_workers()
    with replacing(FILE) as stream:
        stream.write(packed(releases, found))


if __name__ == "__main__":
    main()
