import io
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from onnxdiff import InputError
from onnxdiff.model import load
from onnxdiff.model.io.writing import to_proto
from tests.model.samples import everything, linear, nested, save_external, weight
from tests.support import FIXTURES, cli, parse, posix_only

WHOLE = linear().SerializeToString()
EVERYTHING = everything().SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9000\n"


def checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("model/data.pkl", b"")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (WHOLE[: len(WHOLE) // 2], "truncated"),
        (WHOLE[:-6], "truncated"),
        (WHOLE[:2], "truncated"),
        (LFS_POINTER, "Git LFS pointer"),
        (LFS_POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"\x14\0\0\0ORTM" + bytes(64), ".ort file"),
        (b'\x08\x01\0\0\0\0\0\0{"w":{"dtype":"F32"}}', "safetensors"),
        (b'\x40\0\0\0\0\0\0\0{"w":{"dtype":"F32"}}', "safetensors"),
        (checkpoint(), "PyTorch"),
        (pickle.dumps({}), "pickle"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (WHOLE.replace(b"MatMul", b"Mat\xe9ul"), r"NodeProto.op_type b'Mat\xe9ul' is not UTF-8"),
        (b"hello, world\n", "not an ONNX model"),
        (nested(40).SerializeToString(), "nested past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("command", [["upgrade", "--to", "21"], ["compare", FIXTURES / "classifier.onnxtxt"]])
def test_a_wrong_file_says_what_it_is(tmp_path, content, cause, command):
    path = tmp_path / "m.onnx"
    path.write_bytes(content)
    code, out, err = cli(*command, path)
    assert (code, out) == (2, "")
    assert str(path) in err
    assert cause in err.replace(str(path), "")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("data", "cause"), [(None, "is missing"), (bytes(100), "too short"), (LFS_POINTER, "Git LFS pointer")]
)
def test_a_faulty_data_file_is_named(tmp_path, data, cause):
    path = save_external(linear(), tmp_path / "m.onnx")
    (tmp_path / "weights.bin").unlink()
    if data:
        (tmp_path / "weights.bin").write_bytes(data)
    code, _, err = cli("upgrade", path, "--to", "21")
    assert code == 2
    assert "weights.bin" in err
    assert cause in err


PLACES = {
    "initializer": lambda m: m.graph.initializer[0],
    "subgraph": lambda m: m.graph.node[2].attribute[0].g.initializer[0],
    "function": lambda m: m.functions[0].node[0].attribute[0].t,
    "sparse": lambda m: m.graph.sparse_initializer[0].values,
    "training": lambda m: m.training_info[0].initialization.initializer[0],
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "location",
    [
        "../other.bin",
        "a/../../other.bin",
        "..\\other.bin",
        "C:\\x",
        "ABS",
        pytest.param("link", marks=posix_only),
    ],
)
def test_external_data_stays_within_the_folder(tmp_path, place, location):
    (tmp_path / "other.bin").write_bytes(bytes(4096))
    (tmp_path / "models").mkdir()
    if location == "link":
        (tmp_path / "models/link").symlink_to(tmp_path / "other.bin")
    model = everything()
    tensor = PLACES[place](model)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.replace("ABS", str(tmp_path / "other.bin")))
    (tmp_path / "models/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="leads out of the model's folder"):
        load(tmp_path / "models/m.onnx")


def cache_snapshot(folder):
    """The layout of a Hugging Face cache: both files are links into a folder of blobs."""
    blobs, snapshot = folder / "blobs", folder / "snapshots/abc"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save_external(linear(), snapshot / "m.onnx")
    for name, digest in (("m.onnx", "11"), ("weights.bin", "22")):
        (snapshot / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    return snapshot / "m.onnx"


@posix_only
def test_a_cache_snapshot_opens_and_converts_in_place_without_touching_its_blobs(tmp_path):
    path = cache_snapshot(tmp_path)
    before = {blob: blob.read_bytes() for blob in (tmp_path / "blobs").iterdir()}
    assert cli("upgrade", path, "--to", "21", "--in-place").code == 0
    assert {blob: blob.read_bytes() for blob in (tmp_path / "blobs").iterdir()} == before
    assert onnx.load(path).graph.initializer[0].raw_data == weight("w").raw_data


def test_hard_linked_data_opens(tmp_path):
    path = save_external(linear(), tmp_path / "m.onnx")
    os.link(tmp_path / "weights.bin", tmp_path / "twin.bin")
    assert to_proto(load(path)).graph.initializer[0].raw_data == weight("w").raw_data


def test_a_file_per_tensor_needs_few_descriptors(tmp_path):
    model = linear()
    model.graph.initializer.extend(weight(f"w{index}", seed=index) for index in range(60))
    expected = [tensor.raw_data for tensor in model.graph.initializer]
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    loaded = load(tmp_path / "m.onnx")
    assert sum(file._held is not None for file in loaded.weights.files) < 20
    assert [tensor.raw_data for tensor in to_proto(loaded).graph.initializer] == expected


@pytest.mark.parametrize("name", ["m.onnxtxt", "m.txtpb", "m.json", "m.ONNXTXT"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_formats_read_the_same_with_crlf(tmp_path, name, encoding):
    model = onnx.parser.parse_model((FIXTURES / "classifier.onnxtxt").read_text())
    serializer = onnx.serialization.registry.get({"txtpb": "textproto"}.get(name[2:], name[2:].lower()))
    text = serializer.serialize_proto(model).decode()
    (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    read = to_proto(load(tmp_path / name))
    assert [node.op_type for node in read.graph.node] == [node.op_type for node in model.graph.node]
    assert read.graph.initializer[0].float_data == model.graph.initializer[0].float_data


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnxtxt", b"<ir_version: 8> g (float[2] x => {", "not a valid onnxtxt model"),
        ("m.json", b'{"graph": ', "not a valid json model"),
        ("m.onnxtxt", "g () => () {}".encode("utf-16"), "UTF-8"),
        ("m.onnxtxt", b"g (" + b"seq(" * 100_000, "nested past the limit"),
    ],
    ids=["syntax", "json", "utf-16", "deep"],
)
def test_a_faulty_text_model_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / name)


def test_weights_stay_in_the_file(tmp_path):
    model = linear()
    model.graph.initializer.append(weight("large", (2048, 1024)))
    onnx.save(model, tmp_path / "m.onnx")
    tracemalloc.start()
    loaded = load(tmp_path / "m.onnx")
    shape = loaded.graph.shape("y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == ("n", 1, 32)
    assert peak < 1 << 20
    assert loaded.proto.ByteSize() < 1024


@pytest.mark.parametrize("elem_type", sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}))
def test_every_element_type_reads_whole_and_in_chunks(tmp_path, elem_type):
    dtype = helper.tensor_dtype_to_np_dtype(elem_type)
    values = np.random.default_rng(0).integers(0, 2, (3, 1667)).astype(dtype)
    model = linear()
    model.graph.initializer.append(numpy_helper.from_array(values, "t"))
    onnx.save(model, tmp_path / "m.onnx")
    loaded = load(tmp_path / "m.onnx")
    tensor = loaded.graph.initializers["t"]
    assert loaded.weights.blob(tensor)
    parts = [loaded.weights.elements(tensor, start, start + 1000) for start in range(0, values.size, 1000)]
    chunks = np.concatenate(parts).reshape(values.shape)
    for read in (loaded.weights.array(tensor), loaded.weights.mapped(tensor), chunks):
        assert (read.dtype, read.shape, read.tobytes()) == (dtype, values.shape, values.tobytes())


def test_a_file_that_changes_while_in_use_is_noticed(tmp_path):
    (tmp_path / "m.onnx").write_bytes(WHOLE)
    loaded = load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(WHOLE[:100])
    with pytest.raises(InputError, match="changed while it was in use"):
        to_proto(loaded)


def test_a_cycle_and_a_future_opset_are_named(tmp_path):
    onnx.save(
        parse("g (float[2] x) => (float[2] y) { a = Add(x, y)\n y = Relu(a) }", 13), tmp_path / "a.onnx"
    )
    onnx.save(linear(opset=999), tmp_path / "b.onnx")
    for name, cause in (("a.onnx", "has a cycle"), ("b.onnx", "opset 999, newer than the installed onnx")):
        code, _, err = cli("downgrade", tmp_path / name, "--to", "11")
        assert code == 2
        assert cause in err


edits = st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3))
# Most bytes are weights, so edits aim at the tags and lengths around them.
NEAR_STRUCTURE = [
    offset
    for offset in range(len(EVERYTHING))
    if any(word in EVERYTHING[max(0, offset - 24) : offset + 24] for word in (b"doc", b"origin", b"later"))
]


@settings(max_examples=600)
@given(st.lists(edits, max_size=2), st.booleans())
def test_the_wire_reader_agrees_with_protobuf(tmp_path, changes, is_doubled):
    data = bytearray(EVERYTHING)
    for place, length, replacement in changes:
        offset = NEAR_STRUCTURE[int(place * (len(NEAR_STRUCTURE) - 1))]
        data[offset : offset + length] = replacement
    # Protobuf merges two messages that follow each other.
    content = bytes(data) + EVERYTHING * is_doubled
    (tmp_path / "m.onnx").write_bytes(content)
    try:
        expected = onnx.ModelProto.FromString(content)
    except DecodeError:
        with pytest.raises(InputError):
            load(tmp_path / "m.onnx")
        return
    try:
        loaded = load(tmp_path / "m.onnx")
    except InputError as error:
        # Protobuf parses these, but they are no model.
        assert any(cause in str(error) for cause in ("no graph", "no opset", "external", "not UTF-8"))
        return
    assert to_proto(loaded).SerializeToString() == expected.SerializeToString()


def test_opening_a_model_takes_no_address_space(tmp_path, monkeypatch):
    onnx.save(everything(), tmp_path / "m.onnx")
    monkeypatch.delattr("mmap.mmap")
    monkeypatch.setattr("onnxdiff.model.io.reading._READ_WHOLE_BYTES", 0)
    monkeypatch.setattr("onnxdiff.model.storage._WINDOW_BYTES", 7)
    assert to_proto(load(tmp_path / "m.onnx")) == everything()
