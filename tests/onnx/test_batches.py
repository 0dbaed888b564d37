"""A file for one batch size, bound at another: each sample gets its own result, or an error."""

import json
import random

import numpy as np
import pytest

import graphc as mx
from graphc.onnx import import_model
from tests.onnx.running import (
    assert_same,
    bind_imported,
    check_import,
    ints,
    noise,
    run_graphc,
    run_runtime,
    write_text,
)

STORED = {"w": noise(6, 6), "column": noise(6, 1), "wide": noise(3, 4, 6), "filter": noise(1, 1, 3)}
FLAT = f"{ints('s', -1, 6)} flat = Reshape(x, s)"
BACK = f"{ints('back', -1, 4, 6)} y = Reshape(a, back)"
# Each has an input x of (1, 4, 6).
MIXING = {
    "a softmax over the batch": "y = Softmax<axis=0>(x)",
    "a softmax over flattened rows": f"{FLAT} a = LogSoftmax<axis=0>(flat) {BACK}",
    "a mean of all elements": "a = ReduceMean(x) y = Sub(x, a)",
    "the maximum of the batch": f"{ints('t', 0, 2)} y = ReduceMax(x, t)",
    "the index of a row": f"{FLAT} i = ArgMax<axis=0>(flat) y = Cast<to=1>(i)",
    "a norm from the first axis on": "k = Constant<value_float=2.0>() "
    "y = LayerNormalization<axis=0>(x, k)",
    "rows against rows": f"""{FLAT} t = Transpose(flat) b = MatMul(flat, t)
        a = MatMul(b, flat) {BACK}""",
    "a sum over rows in a product": f"{FLAT} y = Gemm<transA=1>(flat, flat)",
    "a row against a column": f"{FLAT} b = MatMul(flat, column) t = Transpose(b) y = Add(b, t)",
    "scores in one row": f"""{FLAT} b = MatMul(flat, column) {ints("t", 1, -1)} c = Reshape(b, t)
        d = Softmax(c) {ints("u", -1, 4)} y = Reshape(d, u)""",
    "all in one row": "y = Flatten<axis=0>(x)",
    "the first sample": "i = Constant<value_int=0>() y = Gather(x, i)",
    "the first rows": f"{FLAT} {ints('i', 0)} {ints('j', 2)} y = Slice(flat, i, j)",
    "rows reversed": f"{FLAT} {ints('i', 3, 2, 1, 0)} a = Gather(flat, i) {BACK}",
    "a border of rows": f"{FLAT} {ints('p', 1, 0, 0, 0)} y = Pad(flat, p)",
    "the batch twice": "a = Neg(x) y = Concat<axis=0>(x, a)",
    "the batch tiled": f"{ints('r', 2, 1, 2)} y = Tile(x, r)",
    "the batch broadcast": "y = Add(x, wide)",
    "the batch expanded": f"{ints('t', 3, 4, 6)} y = Expand(x, t)",
    "a window over flattened rows": f"""{FLAT} {ints("t", 1, 1, -1)} b = Reshape(flat, t)
        a = Conv<pads=[1, 1]>(b, filter) {BACK}""",
    "a fixed first size": f"{ints('t', 2, -1)} b = Reshape(x, t) a = Softmax(b) {BACK}",
    "a transpose of rows": f"{FLAT} a = Transpose(flat) {BACK}",
    "windows put back": f"""{ints("t", -1, 2, 6)} b = Reshape(x, t) {ints("u", 1, 2, 2, -1)}
        c = Reshape(b, u) a = Transpose<perm=[0, 2, 1, 3]>(c) {BACK}""",
}
APART = {
    "flattened rows": f"{FLAT} b = MatMul(flat, w) a = Softmax(b) {BACK}",
    "attention": """t = Transpose<perm=[0, 2, 1]>(x) b = MatMul(x, t) c = Softmax(b)
        y = MatMul(c, x)""",
    "time first": """t = Transpose<perm=[1, 0, 2]>(x) b = MatMul(t, w) c = Softmax<axis=0>(b)
        y = Transpose<perm=[1, 0, 2]>(c)""",
    "heads folded into the batch": f"""t = Transpose<perm=[1, 0, 2]>(x) {ints("h", 4, -1, 3)}
        b = Reshape(t, h) c = Transpose<perm=[1, 0, 2]>(b) a = Softmax<axis=1>(c) {BACK}""",
    "rows as columns": f"{FLAT} t = Transpose(flat) b = MatMul(w, t) a = Transpose(b) {BACK}",
    "a fixed first size, undone": f"""{ints("t", 2, -1, 6)} b = Reshape(x, t)
        a = MatMul(b, w) {BACK}""",
    "two views, averaged": f"""b = Relu(x) c = Concat<axis=0>(x, b) d = MatMul(c, w)
        {ints("t", 1, 2, -1, 4, 6)} e = Reshape(d, t) {ints("i", 0, 1)}
        y = ReduceMean<keepdims=0>(e, i)""",
    "parts stacked and split": f"""{ints("t", 1, 4, 2, 3)} b = Reshape(x, t)
        c = Transpose<perm=[2, 0, 1, 3]>(b) i = Constant<value_int=1>() y = Gather(c, i)""",
    "a choice": "b = Relu(x) c = Equal(b, x) d = Where(c, x, b) y = Trilu(d)",
}


def for_one_sample(folder, body):
    return write_text(folder, f"(float[1, 4, 6] x) => (float[] y) {{{body}}}", **STORED)


def one_by_one(path, x):
    return [run_runtime(path, {"x": sample[None]})[0] for sample in x]


@pytest.mark.parametrize("name", MIXING)
def test_what_would_mix_samples_is_refused(name, tmp_path):
    path = for_one_sample(tmp_path, MIXING[name])
    check_import(path, {"x": noise(1, 4, 6)})
    symbol, _, _ = import_model(path)
    for rows in 2, 3:
        with pytest.raises(mx.MXNetError, match="fixed_at_import"):
            symbol.infer_shape(x=(rows, 4, 6))


@pytest.mark.parametrize("name", APART)
def test_what_keeps_samples_apart_follows_the_batch(name, tmp_path):
    path, x = for_one_sample(tmp_path, APART[name]), noise(3, 4, 6)
    assert_same(run_graphc(path, {"x": x}), [np.concatenate(one_by_one(path, x))])


def test_the_check_is_made_when_running_and_after_saving(tmp_path):
    symbol, *arrays = import_model(for_one_sample(tmp_path, MIXING["a mean of all elements"]))
    executor = bind_imported((mx.sym.load_json(symbol.tojson()), *arrays), {"x": noise(1, 4, 6)})
    with pytest.raises(mx.MXNetError, match="a/batch_size_fixed_at_import"):
        executor.forward(x=noise(3, 4, 6))


def test_layers_before_the_mixing_stay_free(tmp_path):
    path = for_one_sample(tmp_path, "features = MatMul(x, w) y = Softmax<axis=0>(features)")
    symbol, *arrays = import_model(path)
    features, x = symbol.get_internals()["features_output"], noise(3, 4, 6)
    assert_same(bind_imported((features, *arrays), {"x": x}).forward(), [x @ STORED["w"]])


def test_the_batch_may_come_out_along_another_axis(tmp_path):
    path, x = for_one_sample(tmp_path, "y = Transpose<perm=[1, 0, 2]>(x)"), noise(3, 4, 6)
    assert_same(run_graphc(path, {"x": x}), [x.swapaxes(0, 1)])


def test_boxes_name_their_images(tmp_path):
    text = """(float[ROWS, 2, 4, 4] x, float[ROWS, 5] boxes) => (float[] y) {
        y = MaxRoiPool<pooled_shape=[2, 2]>(x, boxes)}"""
    inputs = {"x": noise(2, 2, 4, 4), "boxes": np.float32([[1, 0, 0, 3, 2], [0, 1, 1, 3, 3]])}
    expected = run_runtime(write_text(tmp_path, text.replace("ROWS", "2")), inputs)
    assert_same(run_graphc(write_text(tmp_path, text.replace("ROWS", "1")), inputs), expected)


def test_samples_are_followed_through_open_sides(tmp_path):
    def network(axis):
        text = f"""(float[1, 2, H, W] x) => (float[] y) {{a = Transpose<perm=[0, 2, 3, 1]>(x)
            {ints("s", -1, 2)} b = Reshape(a, s) y = Softmax<axis={axis}>(b)}}"""
        return write_text(tmp_path, text)

    x = noise(3, 2, 4, 5)
    assert_same(run_graphc(network(1), {"x": x}), [np.concatenate(one_by_one(network(1), x))])
    check_import(network(0), {"x": x[:1]})
    with pytest.raises(mx.MXNetError, match="y/batch_size_fixed_at_import"):
        run_graphc(network(0), {"x": x})


@pytest.mark.parametrize("kind", ["float", "double"])
def test_a_check_on_the_batch_leaves_the_sides_free(kind, tmp_path):
    def network(side):
        text = f"""({kind}[1, {side}, 6] x) => (float[] y) {{a = Cast<to=1>(x)
            {ints("s", -1, 6)} b = Reshape(a, s) y = Softmax<axis=0>(b)}}"""
        return write_text(tmp_path, text)

    inputs = {"x": noise(1, 7, 6).astype(kind.replace("float", "float32"))}
    expected = run_runtime(network(7), inputs)
    assert_same(run_graphc(network(4), inputs), expected)


def test_a_check_on_the_batch_adds_no_step(tmp_path):
    symbol, _, _ = import_model(for_one_sample(tmp_path, "a = Relu(x) y = Softmax<axis=0>(a)"))
    plain = mx.sym.softmax(mx.sym.relu(mx.sym.Variable("x", shape=(1, 4, 6))), axis=0)
    own, other = (json.loads(network.plan().to_json())["steps"] for network in (symbol, plain))
    assert len(own) == len(other)


def test_a_file_for_several_samples_may_work_across_them(tmp_path):
    text = f"(float[2, 3] x) => (float[] y) {{{ints('t', 0)} a = ReduceMean(x, t) y = Sub(x, a)}}"
    x = noise(5, 3)
    assert_same(run_graphc(write_text(tmp_path, text), {"x": x}), [x - x.mean(0)])


def test_a_reshape_cannot_hold_on_to_the_files_batch_size(tmp_path):
    text = f"(float[2, 4, 6] x) => (float[] y) {{{FLAT} {ints('t', 2, -1)} y = Reshape(flat, t)}}"
    check_import(path := write_text(tmp_path, text), {"x": noise(2, 4, 6)})
    with pytest.raises(mx.MXNetError, match="y/batch_size_fixed_at_import"):
        run_graphc(path, {"x": noise(4, 4, 6)})


@pytest.mark.parametrize("rows", [2, "N"])
def test_a_split_of_the_batch_must_take_all_of_it(rows, tmp_path):
    text = f"""(float[{rows}, 3] x) => (float[] y) {{a = Relu(x) both = Concat<axis=0>(x, a)
        {ints("t", 2, 2)} left, right = Split(both, t) y = Sub(left, right)}}"""
    check_import(path := write_text(tmp_path, text), {"x": noise(2, 3)})
    symbol, _, _ = import_model(path)
    assert symbol.get_internals()["both_output"].infer_shape(x=(4, 3))[1] == [(8, 3)]
    with pytest.raises(mx.MXNetError, match=r"left/reshape.*cannot hold"):
        symbol.infer_shape(x=(4, 3))


def test_an_open_batch_is_joined_where_the_file_says_so(tmp_path):
    text = f"(float[N, 2] x) => (float[] y) {{{ints('t', 1, -1)} a = Reshape(x, t) y = Softmax(a)}}"
    path = write_text(tmp_path, text)
    check_import(path, {"x": noise(5, 2)})
    check_import(path, {"x": noise(5, 2)}, shapes={"x": (3, 2)})
    with pytest.raises(mx.MXNetError, match="x/size_0_fixed_at_import"):
        run_graphc(path, {"x": noise(5, 2)}, shapes={"x": (1, 2)})


def random_step(chance, number, shape):
    """The nodes that make v{number + 1} of v{number}, and its shape."""
    x, y, setting = f"v{number}", f"v{number + 1}", f"s{number}"
    axis, array = chance.randrange(len(shape)), np.empty(shape)
    match chance.choice(["reshape"] * 3 + ["transpose", "softmax", "mean", "concat", "slice"]):
        case "reshape":
            sizes = [array.size]
            for _ in range(chance.randrange(3)):
                factor = chance.choice([n for n in (1, 2, 3, 4) if sizes[-1] % n == 0])
                sizes[-1:] = factor, sizes[-1] // factor
            codes = [*sizes]
            codes[chance.randrange(len(codes))] = -1
            return f"{ints(setting, *codes)} {y} = Reshape({x}, {setting})", tuple(sizes)
        case "transpose":
            order = chance.sample(range(len(shape)), len(shape))
            return f"{y} = Transpose<perm={order}>({x})", array.transpose(order).shape
        case "softmax":
            return f"{y} = Softmax<axis={axis}>({x})", shape
        case "mean":
            mean = f"{ints(setting, axis)} m{number} = ReduceMean({x}, {setting})"
            return f"{mean} {y} = Sub({x}, m{number})", shape
        case "concat":
            text = f"m{number} = Exp({x}) {y} = Concat<axis={axis}>({x}, m{number})"
            return text, np.concatenate([array, array], axis).shape
    bounds = f"{ints(f'a{number}', 0)} {ints(f'b{number}', 2)} {ints(setting, axis)}"
    sizes = (*shape[:axis], min(shape[axis], 2), *shape[axis + 1 :])
    return f"{bounds} {y} = Slice({x}, a{number}, b{number}, {setting})", sizes


@pytest.mark.parametrize("count", [20, pytest.param(2000, marks=pytest.mark.exhaustive)])
def test_random_networks_never_mix_samples(count, tmp_path):
    x, accepted = noise(3, 4, 6), 0
    for chance in map(random.Random, range(count)):
        shape, steps = (1, 4, 6), []
        for number in range(chance.randint(2, 5)):
            step, shape = random_step(chance, number, shape)
            steps.append(step)
        end = f"{ints('end', -1, np.prod(shape))} y = Reshape(v{len(steps)}, end)"
        path = for_one_sample(tmp_path, body := f"v0 = Identity(x) {' '.join(steps)} {end}")
        try:
            outputs = run_graphc(path, {"x": x})
        except mx.MXNetError:
            continue
        accepted += 1
        assert np.allclose(outputs[0], np.concatenate(one_by_one(path, x)), atol=1e-4), body
    assert count / 5 < accepted < count
