import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, op_types

X = floats(2, 2, 4, 5)


@pytest.mark.parametrize(("opset", "to"), [(11, 9), (22, 15), (7, 22)])
def test_conv_stays_as_it_is(opset, to):
    result = check_conversion(
        'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', opset, to, x=X, w=const(floats(3, 2, 3, 3))
    )
    assert op_types(result.to_proto()) == ["Conv"]


@pytest.mark.parametrize("padding", ['auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', "output_shape=[8,10]"])
def test_odd_derived_padding(padding):
    nodes, w = f"y = ConvTranspose<{padding}, strides=[2,2]>(x, w)", const(floats(2, 3, 3, 3))
    [node] = check_conversion(nodes, 11, 10, x=X, w=w).to_proto().graph.node
    assert {attribute.name for attribute in node.attribute} == {"pads", "strides"}
    assert any(
        "odd unit" in finding.message for finding in check_conversion(nodes, 10, 11, x=X, w=w).report.findings
    )


@pytest.mark.parametrize(
    ("attributes", "image", "block", "windows"),
    [
        ("", [4, 5], [2, 3], 9),
        ("<strides=[2,3], pads=[1,0,0,2], dilations=[2,1]>", [6, 5], [2, 2], 6),
        ("", [3, 3, 4], [2, 1, 2], 18),
    ],
)
@pytest.mark.parametrize(("to", "wrap"), [(17, np.asarray), (9, const)])
def test_col2im(attributes, image, block, windows, to, wrap):
    x = floats(2, 2 * np.prod(block), windows)
    x[0, 0, 0] = np.inf
    check_conversion(
        f"y = Col2Im{attributes}(x, image, block)", 18, to, x=x, image=wrap(image), block=wrap(block)
    )


@pytest.mark.parametrize(("dilation", "to"), [(1, 27), (1, 17), (2, 27), (2, 11)])
@pytest.mark.parametrize("has_past", [False, True])
def test_causal_convolution(dilation, to, has_past):
    x, w, bias, past = floats(2, 3, 3), floats(3, 1, 3), floats(3), floats(2, 3, 2 * dilation) * has_past
    whole = np.concatenate([past, x], 2)
    y = sum(w[:, :, tap] * whole[:, :, tap * dilation :][:, :, :3] for tap in range(3)) + bias[:, None]
    op = f'CausalConvWithState<dilation={dilation}, activation="silu">'
    nodes = f"y, state = {op}(x, w, b{', past' * has_past})"
    expected = [y / (1 + np.exp(-y)), whole[:, :, 3:]]
    for weights in (w, const(w)):
        check_conversion(
            nodes, 29, to, expected, x=x, w=weights, b=bias, **({"past": past} if has_past else {})
        )
