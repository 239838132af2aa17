from tests.diff.small_models import found, rules, weighted


def normalized(before, axis, after, count=3):
    layers = (
        f"t{i} = {before}(h{i}) m{i} = ReduceMean<axes=[{axis}]>(t{i}) d{i} = Sub(t{i}, m{i}) "
        f"u{i} = {after}(d{i}) h{i + 1} = Softmax(u{i})"
        for i in range(count)
    )
    return weighted(f"h0 = Neg(x) {' '.join(layers)} y = Neg(h{count})", 13, "2, 2, 2")


OLD = normalized("Transpose<perm=[1, 2, 0]>", 2, "Transpose<perm=[2, 0, 1]>")


def test_nodes_that_a_transpose_was_pushed_through_are_one_rewrite():
    findings = found(OLD, normalized("Identity", 0, "Identity"), only="graph")
    assert [sorted(f.details["old_nodes"]) for f in findings] == [
        [f"{n}{i}" for n in "dmtu"] for i in range(3)
    ]


def test_a_layout_that_is_never_restored_is_an_edit():
    new = normalized("Transpose<perm=[2, 1, 0]>", 1, "Transpose<perm=[2, 0, 1]>")
    assert set(rules(OLD, new)) == {"attribute-changed"}
