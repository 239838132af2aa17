import numpy as np
import pytest

from tests.git.repos import check


@pytest.fixture
def changed(repo):
    """Each output grows by 5%, so its direction and its largest score stay."""
    (repo.root / "samples").mkdir()
    for rows in (1, 2, 5):
        np.savez(repo.root / "samples" / f"{rows}.npz", x=np.random.default_rng(rows).normal(size=(rows, 32)))
    repo.save().commit()
    return repo.save(scale=1.05)


@pytest.mark.parametrize(
    ("bounds", "missed"),
    [
        ("", ["output-differs"]),
        ("max-error = 0.06\nmin-cosine = 0.9999\nmin-top1 = 1", []),
        ("max-median-error = 0.04\nmin-top1 = 1", ["threshold-missed"]),
    ],
)
def test_the_gate_bounds_the_figures_of_a_dataset(changed, bounds, missed):
    changed.configure(f'[[run]]\ninputs = ["samples"]\n{bounds}')
    code, rules, _ = check()
    assert (code, [rule for rule in rules if rule.startswith(("output", "threshold"))]) == (
        len(missed),
        missed,
    )


def test_a_threshold_on_the_command_line_goes_first(changed):
    changed.configure('[[run]]\ninputs = "samples"\nmax-error = 0.06')
    assert check("--threshold", "max-error=0.01").code == 1
