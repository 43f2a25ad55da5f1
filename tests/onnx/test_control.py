"""Branches, loops, recurrent layers and functions."""

import numpy as np
import pytest
from small_models import assert_agrees, compiled, model, normal

import weft

UNTIL_LARGE = """g (int64 most, float[n] x) => (float[n] last, float[?, n] history) {
    yes = Constant<value = bool {1}>()
    last, history = Loop(most, yes, x)
    <body = turn (int64 i, bool go, float[n] old) => (bool more, float[n] new, float[n] row) {
        new = Add(old, x)
        row = Neg(new)
        size = ReduceL1<keepdims = 0>(new)
        limit = Constant<value_float = 100.0>()
        more = Less(size, limit)
    }>
}"""


def test_branches_may_differ_in_shape_and_share_a_weight():
    source = model(
        """g (float[n, 300] x, bool choice) => (float[?, ?] y) {
            chosen = If(choice) <
                then_branch = a () => (float[?, ?] product) { product = MatMul(x, weight) },
                else_branch = b () => (float[?, ?] longer) { longer = Concat<axis = 0>(x, weight) }>
            y = Tanh(chosen)
        }""",
        weight=normal(300, 300) / 20,
    )
    function = assert_agrees(source, [normal(2, 300), True], [normal(5, 300), False])
    assert function.signature.results[0].shape == ("?", "300")


def test_a_weight_that_two_branches_read_is_stored_once(tmp_path):
    source = model(
        """g (float[500] x, bool choice) => (float[500] y) {
            y = If(choice) <then_branch = a () => (float[500] left) { left = MatMul(x, weight) },
                            else_branch = b () => (float[500] right) { right = MatMul(weight, x) }>
        }""",
        weight=normal(500, 500),
    )
    weft.compile(source, target="cpu").save(tmp_path / "m.weft")
    assert (tmp_path / "m.weft").stat().st_size < 1.2 * 500 * 500 * 4


def test_a_loop_ends_by_its_count_or_its_condition():
    x = np.float32([0.25, -0.5, 0.125])
    assert_agrees(model(UNTIL_LARGE), [1, x], [8, x], [9, x], [1000, x], [2**63 - 1, x[:2]])


def test_a_loop_of_no_turns_has_no_rows():
    last, history = compiled(model(UNTIL_LARGE))(0, normal(3))
    np.testing.assert_array_equal(last, normal(3))
    assert history.shape == (0, 3)


def test_the_state_may_grow_and_loops_may_nest():
    source = model("""g (int64 count, float[n, 2] x) => (float[?, 2] y) {
        doubled = Concat<axis = 0>(x, x)
        y = Loop(count, , x) <body = outer (int64 i, bool go, float[?, 2] old) => (bool more, float[?, 2] new) {
            more = Identity(go)
            part = Loop(i, , doubled)
            <body = inner (int64 j, bool on, float[?, 2] sum) => (bool still, float[?, 2] next) {
                still = Identity(on)
                step = Cast<to = 1>(j)
                scaled = Mul(doubled, step)
                next = Add(sum, scaled)
            }>
            new = Concat<axis = 0>(old, part)
        }>
    }""")
    assert_agrees(source, [4, normal(3, 2)], [0, normal(1, 2)])


def test_a_scan_along_other_axes_and_backward():
    source = model("""g (float[n] start, float[n, t] x) => (float[n] total, float[n, t] totals) {
        total, totals = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[n] old, float[n] item) => (float[n] new, float[n] shown) {
                new = Add(old, item)
                shown = Tanh(new)
            }>
    }""")
    assert_agrees(source, [normal(3), normal(3, 20)], [normal(1), normal(1, 1)])


@pytest.mark.parametrize(
    ("layer", "gates", "attributes"),
    [
        ("RNN", 1, 'activations = ["LeakyRelu", "Tanh"], activation_alpha = [0.1]'),
        ("GRU", 3, "linear_before_reset = 1"),
        ("GRU", 3, "clip = 0.5"),
        ("LSTM", 4, "input_forget = 0"),
    ],
)
def test_recurrent_layers_take_sequences_of_several_lengths(layer, gates, attributes):
    source = model(
        f"""g (float[t, n, 3] x, int32[n] lengths) => (float[t, 2, n, 5] y, float[2, n, 5] last) {{
            y, last = {layer}<hidden_size = 5, direction = "bidirectional", {attributes}>(x, w, r, b, lengths)
        }}""",
        w=normal(2, 5 * gates, 3),
        r=normal(2, 5 * gates, 5) / 3,
        b=normal(2, 10 * gates),
    )
    assert_agrees(source, [normal(6, 3, 3), np.int32([6, 2, 4])], [normal(1, 1, 3), np.int32([1])])


FUNCTIONS = """g (float[n] x) => (float[n] y) {
    once = my.Twice<slope = 0.5>(x)
    y = my.Leak(once)
}
<domain: "my", opset_import: ["": 21, "my": 1]> Twice <slope> (a) => (c) {
    b = my.Leak<slope: float = @slope>(a)
    c = my.Leak<slope: float = @slope>(b)
}
<domain: "my", opset_import: ["": 21]> Leak <slope: float = 0.125> (a) => (b) {
    b = LeakyRelu<alpha: float = @slope>(a)
}"""


def test_functions_take_attributes_and_defaults():
    x = normal(9)
    np.testing.assert_array_equal(compiled(model(FUNCTIONS))(x), np.where(x < 0, x / 32, x))


def test_a_function_that_calls_itself_is_refused():
    source = model(FUNCTIONS.replace("b = LeakyRelu<alpha: float = @slope>(a)", "b = my.Leak(a)"))
    with pytest.raises(weft.Error, match="nested at most 64 deep"):
        compiled(source)


def test_functions_that_multiply_are_refused_before_any_is_read():
    function = '<domain: "my", opset_import: ["": 21, "my": 1]> F{} (a) => (b) {{ {} }}\n'
    text = "g (float[2] x) => (float[2] y) { y = my.F30(x) }\n" + function.format(0, "b = Softmax<axis = 9>(a)")
    text += "".join(function.format(level + 1, f"c = my.F{level}(a) b = my.F{level}(c)") for level in range(30))
    with pytest.raises(weft.Error, match=r"my.F18\): a model may have at most 1000000 nodes"):
        compiled(model(text))


CUSTOM = """g (float[n, 4] x) => (float[n, 2] y) <float[n, 2] halved> {
    raised = Exp(x)
    halved = my.Fold<times = 3.0, how = "sum">(raised)
    y = Neg(halved)
}"""


def test_an_unknown_operator_binds_to_a_registered_function():
    def fold(x, how, times):
        assert bytes(how) == b"sum"
        return (x[:, :2] + x[:, 2:]) * times

    x = normal(5, 4)
    found = compiled(model(CUSTOM), functions={"my.Fold": fold})(x)
    np.testing.assert_allclose(found, -3 * (np.exp(x[:, :2]) + np.exp(x[:, 2:])), rtol=1e-5)
    with pytest.raises(weft.Error, match=r'node "halved" \(my.Fold\).*expected float32\[n, 2\]'):
        compiled(model(CUSTOM), functions={"my.Fold": lambda x, *_: x})(x)


def test_one_error_lists_every_operator_that_remains():
    source = model("""g (float[n] x, bool choice) => (float[n] y) {
        a = my.Known(x)
        b = my.Warp(a)
        c = my.Warp(b)
        y = If(choice) <then_branch = t () => (float[n] d) { d = Bernoulli(c) },
                        else_branch = e () => (float[n] f) { f = Identity(c) }>
    }""")
    with pytest.raises(weft.Error) as caught:
        compiled(source, functions={"my.Known": lambda x: x})
    assert '2 operators are not supported:\n  Bernoulli, in node "d"\n  my.Warp, in nodes "b", "c"\n' in str(
        caught.value
    )
