import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.opsets.contrib.agreement import Open, assert_agrees
from tests.runtime.single_node import flags

MODES = [
    {"tokenexp": "[a-zA-Z0-9_]+"},
    {"tokenexp": "a|ab|é+"},
    {"tokenexp": r"\b\w\w+\b"},
    {"tokenexp": "b*"},
    {"separators": [" "]},
    {"separators": [" ", r"\.", "a|ab"]},
    {"separators": ["^a", " *"]},
]
texts = st.lists(st.text("ab é.語1", max_size=8), min_size=2, max_size=2)


@given(
    texts, st.sampled_from([*MODES, {"tokenexp": "."}, {"separators": [""]}]), flags, flags, st.integers(1, 2)
)
def test_tokenizer(texts, mode, mark, is_matrix, shortest):
    x = np.array([texts] if is_matrix else texts, object)
    attributes = {"mark": mark, "pad_value": "#", "mincharnum": shortest if mode in MODES else 1}
    assert_agrees("Tokenizer", [Open(x, "n")], None, lowers=False, **attributes, **mode)
