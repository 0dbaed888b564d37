"""Indexing and assignment against NumPy, and volumes that are only storage."""

import random

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import (
    assert_close,
    assert_same_results,
    bind,
    check,
    fill_like_a_network,
    run_step,
    variables,
)

S = mx.sym
x, y = variables("x y")
SHAPE = (3, 5, 2, 4)


def random_key(generator):
    def part(size):
        if generator.random() < 0.45:
            return slice(None)
        if generator.random() < 0.2:
            return generator.randrange(-size, size)
        bounds = [
            generator.choice([None, generator.randint(-size - 1, size + 1)]) for _ in range(2)
        ]
        elements = slice(*bounds, generator.choice([None, 1, 1, 1, 2, -1, -2]))
        return elements if range(size)[elements] else part(size)

    parts = [part(size) for size in SHAPE]
    if generator.random() < 0.3:
        parts[: generator.randint(0, 2)] = [...]
    if generator.random() < 0.2:
        parts.insert(generator.randint(0, len(parts)), None)
    return tuple(parts)


def random_program(seed):
    """A function that runs alike on symbols and on arrays."""

    def program(x, y):
        generator, is_symbol = random.Random(seed), isinstance(x, S.Symbol)
        # Pooling makes the symbol channels-last, and the concat puts it inside another tensor.
        volume = S.Pooling(x, kernel=(1, 1)) if is_symbol and seed % 2 else x * 1
        results = [(S.Concat if is_symbol else lambda *p: np.concatenate(p, 1))(volume, y * 2)]
        for _ in range(4):
            key, other = random_key(generator), random_key(generator)
            fits = np.empty(SHAPE)[key].shape == np.empty(SHAPE)[other].shape
            source = generator.choice([volume, y])[other if fits else key]
            volume[key] = generator.choice([0.5, source, source * source])
            results.append(volume[random_key(generator)] * 3)
        return S.Group([*results, volume]) if is_symbol else [*map(np.atleast_1d, results), volume]

    return program


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sampled(6)
def test_random_programs_follow_numpy(seed, context):
    program = random_program(seed)
    check(program(x, y), program, {"x": SHAPE, "y": SHAPE}, context, dtype="float64")


def test_overlapping_assignment_reads_old_values_and_earlier_readers_keep_them(context):
    def program(x):
        shifted = x * 2
        before = shifted + 1
        shifted[:, 1:] = shifted[:, :-1]
        shifted[:, :2] += 1
        return [shifted, before]

    check(S.Group(program(x)), program, {"x": (2, 5)}, context)


def test_a_lone_index_still_picks_outputs():
    pair = S.Group([x, y])
    assert (pair[1].name, pair["x"].name, len(pair[:2])) == ("y", "x", 2)
    assert x[1,].infer_shape(x=(2, 3))[1] == [(3,)]


def test_slices_and_splits_are_views():
    first, second = S.split(S.Convolution(x, kernel=(1, 1), num_filter=8), 2)
    parts = [first, second[:, ::-2, 1:], S.slice_axis(second, 3, 1, 3)]
    readers = S.Group([S.Pooling(part, kernel=(2, 2)) for part in parts])
    listing = readers.plan(grad_req="null", x=(2, 3, 4, 4)).stage("fused")
    assert [line.split()[1].partition("[")[0] for line in listing.splitlines()] == [
        "convolve", *["pool_maximum"] * 3, *["store"] * 3
    ]  # fmt: skip


def test_the_gradients_of_a_split_are_made_in_place():
    parts = S.split(S.Convolution(x, kernel=(1, 1), num_filter=12), 4)
    losses = S.Group(
        [S.MakeLoss(S.Convolution(part, kernel=(1, 1), num_filter=1)) for part in parts]
    )
    assert losses.plan(x=(2, 3, 4, 4)).concat_copied_bytes == 0


def dense_block(volume=None, *, backwards=False):
    """With Concat, or by assignment to `volume`, from either end."""

    def elements(start, stop):
        return np.s_[:, -stop : -start or None] if backwards else np.s_[:, start:stop]

    with mx.name.NameManager():
        joined = new = S.Convolution(S.Variable("data"), kernel=(1, 1), num_filter=4)
        for start in range(0, 24, 4):
            if start:
                active = S.relu(S.BatchNorm(joined, fix_gamma=False))
                new = S.Convolution(active, kernel=(3, 3), pad=(1, 1), num_filter=4)
            if volume is not None:
                volume[elements(start, start + 4)] = new
                joined = volume[elements(0, start + 4)]
            elif start:
                joined = S.Concat(*[joined, new][:: -1 if backwards else 1])
        return S.MakeLoss(S.Pooling(joined, pool_type="avg", global_pool=True))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    "make_volume",
    [
        lambda: S.Variable("volume", shape=(2, 24, 5, 5)),
        lambda: S.Variable("volume", shape=(1, 40, 5, 5)),
        lambda: S.zeros((0, 24, 5, 5)),
    ],
    ids=["variable", "with spare channels", "zeros"],
)
def test_a_volume_is_the_same_program_as_concats(make_volume, backwards):
    assigned, joined = (
        dense_block(make_volume(), backwards=backwards),
        dense_block(backwards=backwards),
    )
    assert sorted(assigned.list_arguments()) == sorted(joined.list_arguments())

    def instructions(symbol):
        listing = symbol.plan(data=(6, 3, 5, 5)).stage("instructions")
        return [line.partition("#")[0] for line in listing.splitlines()]

    assert instructions(assigned) == instructions(joined)


def test_the_batch_of_a_volume_follows_the_data(context):
    assigned, joined = dense_block(S.Variable("volume", shape=(2, 24, 5, 5))), dense_block()
    values = fill_like_a_network(joined, data=(5, 3, 5, 5))
    executors = [
        bind(s, values | {"data": values["data"][:1]}, context) for s in (assigned, joined)
    ]
    for rows in 1, 5, 3:
        assert_same_results(*(run_step(e, data=values["data"][:rows]) for e in executors), 1e-6)


def test_a_volume_whose_own_elements_are_read_is_an_argument(context):
    def program(x, y):
        x = S.Variable("x", shape=(2, 4)) if isinstance(x, S.Symbol) else x.copy()
        x[:, ::2] = y
        return x[:, :2]

    check(program(x, y), program, {"x": (2, 4), "y": (2, 2)}, context)


def test_a_volume_filled_by_rows_or_numbers_keeps_its_declared_batch():
    volume = S.Variable("volume", shape=(2, 3))
    volume[0] = x
    volume[1] = 7
    assert volume.list_arguments() == ["x"]
    assert "volume" not in volume.get_internals().list_outputs()
    assert_close(volume.simple_bind(mx.cpu()).forward(x=[1, 2, 3])[0], [[1, 2, 3], [7, 7, 7]])
    filled = S.Variable("filled", shape=(2, 3))
    filled[:] = 1
    assert filled.infer_shape() == ([], [(2, 3)], [])


@pytest.mark.parametrize(
    ("key", "shape", "rule"),
    [
        (np.s_[:, 0:2], (2, 3), r"shape \(2, 3\) does not fit a slice of shape \(2, 2\)"),
        (np.s_[:, 3:9], (2, 6), r"shape \(2, 6\) does not fit a slice of shape \(2, 1\)"),
        (np.s_[0], (2, 4), r"shape \(2, 4\) does not fit a slice of shape \(4,\)"),
        (np.s_[:, 4], (2,), "index 4 is out of range for axis 1, of size 4"),
        (np.s_[:, 5:9], (2, 1), "5:9 takes nothing from axis 1"),
        (np.s_[0, 0, 0], (1,), "names 3 axes, and there are 2"),
    ],
)
def test_assignments_that_do_not_fit(key, shape, rule):
    target = x * 1
    target[key] = y
    with pytest.raises(mx.MXNetError, match=f"'_assign0'.*{rule}"):
        target.simple_bind(mx.cpu(), x=(2, 4), y=shape)


@pytest.mark.parametrize(
    "key", [np.s_[:, [0, 1]], np.s_[:, 1.5], np.s_[..., ...], np.s_[:, ::0], np.s_[:, True]]
)
def test_a_bad_index_is_refused_at_once_and_changes_nothing(key):
    target = S.relu(x)
    with pytest.raises(mx.MXNetError):
        target[key] = 1
    with pytest.raises(mx.MXNetError):
        target[key]
    assert target.name == "relu0"


def test_a_lone_slice_that_picks_no_output_points_to_rows():
    with pytest.raises(IndexError, match=r"symbol\[1:, \.\.\.\]"):
        mx.sym.Variable("x")[1:]


def test_slicing_operators_are_methods_too():
    halves = mx.sym.Variable("x").tile(reps=(1, 2)).split(num_outputs=2)
    symbol = halves[1].slice(begin=(1,), end=(2,)).slice_axis(axis=1, begin=1, end=None)
    assert symbol.eval(x=np.arange(6).reshape(2, 3))[0].asnumpy().tolist() == [[4, 5]]
