import pytest

from tests.conversion.cases import build, check_conversion, floats, refusal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op):
    gates = GATES[op] * 2
    return {
        "x": floats(5, 3, 4),
        "w": floats(1, gates, 4) / 4,
        "r": floats(1, gates, 2) / 4,
        "h": floats(1, 3, 2),
    }


def nodes(op, attributes=""):
    return f'y, last = {op}<hidden_size=2{attributes}>(x, w, r, "", "", h)'


@pytest.mark.parametrize("op", GATES)
def test_the_batch_first_layout(op):
    values = layer(op)
    _, (y, last) = build(nodes(op), 14, values)
    values.update(x=values["x"].swapaxes(0, 1), h=values["h"].swapaxes(0, 1))
    check_conversion(nodes(op, ", layout=1"), 14, 9, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)], **values)


@pytest.mark.parametrize("op", GATES)
def test_the_first_versions(op):
    _, expected = build(nodes(op), 7, layer(op))
    check_conversion(nodes(op, ", output_sequence=1"), 1, 22, expected, **layer(op))
    check_conversion(nodes(op), 22, 1, expected, **layer(op))


def test_the_misspelt_direction():
    _, expected = build(nodes("GRU"), 7, layer("GRU"))
    check_conversion(nodes("GRU", ', output_sequence=1, direction="foward"'), 1, 7, expected, **layer("GRU"))


def test_the_first_gru_has_one_place_for_its_reset_gate():
    assert "reset gate" in refusal(nodes("GRU", ", linear_before_reset=1"), 7, 2, **layer("GRU"))
