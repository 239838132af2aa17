"""The node and simple-model tests of the installed onnx, through its own `BackendTest` runner."""

import re
import warnings

import ml_dtypes
import onnx.backend.test
import pytest
from packaging.version import Version

from onnxdiff import backend
from tests.runtime import fake_cupy

EXCLUDED = {
    r"test_logsoftmax_small_log_probability.*_expanded": (
        "The expanded graph takes Log of a sum that has already rounded to 1; only the operator can pass."
    ),
    r"test_attention_4d_causal_fp16_expanded": (
        "Its tolerance is about one float16 step, and two of 192 values are two steps away."
    ),
    r"test_loop16_seq_none": "The runner cannot compare a sequence that holds a scalar.",
    r"test_bernoulli": "The expected values are one sample of unseeded random numbers.",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "Its divisor counts the overhang of ceil_mode beyond the pads; onnxruntime and PyTorch do not."
    ),
}

if Version(ml_dtypes.__version__) >= Version("0.7"):
    EXCLUDED[r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]"] = (
        "Its values are out of range, and it expects what the installed ml_dtypes makes of those."
    )

if fake_cupy.ON_GPU:
    EXCLUDED[r"test_regex"] = "It never reaches the GPU, and needs a library that images for GPUs lack."

if Version(onnx.__version__) < Version("1.24"):
    EXCLUDED |= dict.fromkeys(
        [
            r"test_adam_multiple",
            r"test_attention_.*qk_matmul_(bias|softcap)(?!.*_expanded)",
            r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]",
            r"test_l2normalization_axis_0",
            r"test_maxunpool_export_with_output_shape",
            r"test_qlinearmatmul_.*_int8",
            r"test_resize_downsample_scales_(cubic|linear)_align_corners",
        ],
        "By onnx 1.24 the case was changed, and the kernels follow that release.",
    )


class Recording(backend.OnnxdiffBackend):
    """It runs on the device that the test picks, and gives the runner no excuse to skip a model."""

    device = "CPU"

    @classmethod
    def is_compatible(cls, model, device="CPU", **kwargs):
        return True

    @classmethod
    def prepare(cls, model, device="CPU", **kwargs):
        return super().prepare(model, cls.device, **kwargs)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        suites = onnx.backend.test.BackendTest(Recording, __name__).test_cases
    found = {
        name.removesuffix("_cpu"): getattr(suites[kind](name), name)
        for kind in ("OnnxBackendNodeModelTest", "OnnxBackendSimpleModelTest")
        for name in dir(suites[kind])
        if name.endswith("_cpu")
    }
    assert len(found) > 1500
    return {name: case for name, case in found.items() if not re.match("|".join(EXCLUDED), name)}


def faults(cases):
    found = []
    for name, case in cases.items():
        try:
            case()
        except Exception as error:
            found.append(f"{name}: {' '.join(str(error).split())[:250]}")
    return "\n".join(found)


def test_on_the_cpu(cases):
    assert not (found := faults(cases)), found


def test_no_kernel_calls_numpy_on_a_device_array(cases, monkeypatch):
    fake = fake_cupy.install(monkeypatch)
    monkeypatch.setattr(Recording, "device", "CUDA")
    assert not (found := faults(cases)), found
    assert len(fake.uploads) > len(cases)


@fake_cupy.needs_gpu
def test_on_cuda(cases, monkeypatch):
    monkeypatch.setattr(Recording, "device", "CUDA")
    assert not (found := faults(cases)), found
