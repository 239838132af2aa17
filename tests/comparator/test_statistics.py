import tracemalloc

import numpy as np
import onnx
import pytest

from onnxdiff import InputError, compare
from tests.comparator.layered import WIDTH, edited, error, network, samples
from tests.support import cli, refusal, rules_of, run_onnxruntime

OLD = network(2)
NEW = edited(OLD, b1=lambda b: b + np.linspace(-0.5, 0.5, WIDTH))
SAMPLES = samples(20, rows=lambda index: 1 + index % 5)
ERRORS = [error(OLD, NEW, feeds) for feeds in SAMPLES]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(OLD, "old.onnx")
    onnx.save(NEW, "new.onnx")
    (tmp_path / "set" / "more").mkdir(parents=True)
    for index, feeds in enumerate(SAMPLES):
        np.savez(f"set/{'more/' * (index > 9)}{index}.npz" if index else "0.npz", **feeds)
    return "compare", "old.onnx", "new.onnx", "--run", "--inputs", "0.npz", "--inputs", "set"


def test_the_figures_of_a_dataset():
    (found,) = compare(OLD, NEW, True, inputs=iter(SAMPLES)).data["outputs"]
    old, new = ([run_onnxruntime(model, feeds)[0] for feeds in SAMPLES] for model in (OLD, NEW))
    cosines = [np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(old, new, strict=True)]
    same = np.vstack(old).argmax(1) == np.vstack(new).argmax(1)
    assert not same.all()
    assert (found["samples"], found["worst_sample"]) == (20, f"sample {np.argmax(ERRORS) + 1}")
    assert [found[key] for key in ("median_error", "p95_error", "max_error", "min_cosine", "top1")] == (
        pytest.approx([*np.sort(ERRORS)[[9, 18, 19]], min(cosines), same.mean()], rel=1e-4)
    )


def test_files_and_folders_of_any_shapes(files):
    code, out, _ = cli(*files)
    assert code == 1
    assert "20 samples, from 0.npz on" in out
    assert f"{np.argmax(ERRORS)}.npz: largest difference" in out
    assert "rtol 0.0001" in out


def test_a_faulty_sample_is_named_wherever_it_lies(files):
    np.savez("set/more/99.npz", x=np.ones(3))
    assert "99.npz: 'x' has shape [3]" in refusal(*files)


def test_no_sample_is_no_pass():
    with pytest.raises(InputError, match="there is no sample"):
        compare(OLD, NEW, True, inputs=iter([]))


def test_an_iterator_may_fill_the_same_array_again():
    def refilled():
        feeds = {"x": np.empty((3, WIDTH), np.float32)}
        for each in samples(6):
            feeds["x"][:] = each["x"]
            yield feeds

    new = edited(NEW, w0=lambda w: w * 1.1)
    assert compare(OLD, new, True, inputs=refilled()).data == compare(OLD, new, True, inputs=samples(6)).data


@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("max-error", "max_error"),
        ("max-p95-error", "p95_error"),
        ("max-median-error", "median_error"),
        ("min-cosine", "min_cosine"),
        ("min-top1", "top1"),
    ],
)
def test_a_threshold_takes_the_place_of_the_tolerance(name, figure):
    def judged(bound):
        return compare(OLD, NEW, True, only="behavior", inputs=SAMPLES, thresholds={name: bound})

    reached = judged(0).data["outputs"][0][figure]
    assert judged(reached).outcome == 0
    missed = judged(reached * (1.001 if name.startswith("min") else 0.999))
    assert (missed.outcome, rules_of(missed)) == (1, {"threshold-missed"})
    assert missed.data["culprits"][0]["nodes"] == ["/layer.1/Add"]


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        random = np.random.default_rng(0)
        stream = ({"x": random.standard_normal((8192, WIDTH), np.float32)} for _ in range(count))
        tracemalloc.start()
        assert compare(OLD, NEW, True, inputs=stream).data["outputs"][0]["samples"] == count
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(60) < 1.2 * peak(20)
