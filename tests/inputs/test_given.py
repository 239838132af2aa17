import contextlib
import io

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.errors import InputError
from onnxdiff.inputs.given import given_samples
from onnxdiff.options import RunOptions
from tests.support import cli, parse, refusal

NEG = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
VECTOR = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["n"])


def given_inputs(options, declared, required=None):
    return next(given_samples(options, declared, required or declared)).values


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8"])
def test_an_npy_file_serves_the_only_input(dtype):
    onnx.save(parse(NEG, 13), "m.onnx")
    np.save("x.npy", np.array([1, -2], dtype))
    assert cli("run", "m.onnx", "--inputs", "x.npy", "-o", "y.npz").code == 0
    with np.load("y.npz") as outputs:
        assert outputs["y"].tolist() == [-1, 2]


def test_an_npy_file_is_not_guessed_to_be_one_of_several():
    np.save("x.npy", np.float32([1]))
    options, declared = RunOptions("x.npy"), {"w": VECTOR, "x": VECTOR}
    with pytest.raises(InputError, match="one array, but the model's inputs are: w and x"):
        given_inputs(options, declared)
    assert list(given_inputs(options, declared, required=["x"])) == ["x"]


def test_bytes_are_strings_only_in_utf_8():
    onnx.save(parse("g (string[1] x) => (string[1] y) { y = Identity(x) }", 13), "m.onnx")
    np.savez("x.npz", x=np.array(["café".encode()]))
    assert cli("run", "m.onnx", "--inputs", "x.npz", "-o", "y.npz").code == 0
    with np.load("y.npz") as outputs:
        assert outputs["y"].tolist() == ["café"]
    np.savez("x.npz", x=np.array(["café".encode("latin-1")]))
    assert r"x.npz: 'x' holds b'caf\xe9', which is not UTF-8" in refusal("run", "m.onnx", "--inputs", "x.npz")


@pytest.mark.parametrize("command", ["run", "upgrade --to 14 --dry-run", "compare --run m.onnx"])
def test_a_dimension_must_agree_with_the_inputs(command):
    onnx.save(parse(NEG, 13), "m.onnx")
    np.savez("x.npz", x=np.float32([1, 2]))
    arguments = (*command.split(), "m.onnx", "--inputs", "x.npz", "--dim")
    assert cli(*arguments, "n=2").code == 0
    assert "--dim n=3 contradicts x.npz, where 'x' has 2" in refusal(*arguments, "n=3")


@given(st.sampled_from([np.save, np.savez, np.savez_compressed]), st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path, save, data):
    save(whole := io.BytesIO(), **{"arr" if save is np.save else "x": np.float32([1, 2])})
    content = bytearray(whole.getvalue())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (tmp_path / "x").write_bytes(content)
    with contextlib.suppress(InputError):
        assert all(
            value.dtype == np.float32 for value in given_inputs(RunOptions("x"), {"x": VECTOR}).values()
        )
