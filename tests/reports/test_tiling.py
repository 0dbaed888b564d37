"""What the JSON and the text say about tiles. The search's own choices are not tested here."""

import math
import pickle
import re

import numpy as np
import pytest

import graphc as mx
from graphc._reports.tables import Tables
from graphc._reports.tiling import most_live_bytes
from graphc._support.units import format_bytes
from tests import ROOT
from tests.reports.plans import (
    AWKWARD_NAMES,
    IMAGE,
    S,
    convolve,
    dense_block,
    document_of,
    skip_chain,
    tiled_plan,
    training_plan,
)
from tests.reports.test_text import assert_fits_a_screen

WIDE = [1, 32, 100, 48]
WIDE_BYTES = 4 * math.prod(WIDE)


def with_a_barrier():
    """A gather along the rows needs all of `narrow` at once."""
    wide = convolve(S.relu(convolve(S.Variable("data"), "first", 32)), "second", 32)
    rows = S.argmax(S.Variable("softmax_label", shape=(100, 2)), axis=1)
    return S.MakeLoss(S.sum(S.take(convolve(wide, "narrow", 2), rows, axis=2)))


def flattened():
    """Flatten needs each tile in another memory order."""
    wide = S.relu(convolve(S.Variable("data"), "first", 32))
    return S.MakeLoss(S.FullyConnected(S.Flatten(wide), num_hidden=2))


PLANS = {
    "plain": tiled_plan,
    "mixed": lambda: tiled_plan(bfloat16=True),
    "barrier": lambda: tiled_plan(with_a_barrier(), share_concats=False),
}


@pytest.fixture(scope="module", params=PLANS)
def plan(request):
    return PLANS[request.param]()


def bytes_under(document, numbers):
    """Marks them one by one."""
    is_taken = np.zeros(document["arena_bytes"], bool)
    for tensor in (document["tensors"][number] for number in numbers):
        for row in range(tensor["rows"]):
            start = tensor["offset_bytes"] + row * tensor["pitch_bytes"]
            is_taken[start : start + tensor["size_bytes"] // tensor["rows"]] = True
    return is_taken.sum()


def test_a_plan_without_tiles_has_no_key_for_them():
    plan = training_plan(dense_block())
    assert not re.search(r'"(splits?|loops|part)"', plan.to_json())
    assert "tile" not in str(plan).lower()


def test_parts_tensors_and_loops_point_to_each_other(plan):
    document = document_of(plan)
    splits, loops, tensors = (document[key] for key in ("splits", "loops", "tensors"))
    listed = [(part, number) for number, split in enumerate(splits) for part in split["parts"]]
    assert sorted(listed) == [(n, x["split"]) for n, x in enumerate(tensors) if "split" in x]
    listed = [(split, number) for number, loop in enumerate(loops) for split in loop["splits"]]
    assert sorted(listed) == [(number, x["loop"]) for number, x in enumerate(splits)]
    edges = [edge for loop in loops for edge in (loop["start"], loop["end"])]
    assert edges == sorted(edges)
    for loop in loops:
        steps = document["steps"][loop["start"] : loop["end"]]
        assert {step["phase"] for step in steps} == {loop["phase"]}
        assert {splits[number]["layer"] for number in loop["splits"]} <= set(loop["layers"])


def test_tiles_add_up_to_their_tensor(plan):
    document = document_of(plan)
    splits = [x for x in document["splits"] if x["axis"] is not None and x["parts"]]
    assert splits
    for split in splits:
        parts = [document["tensors"][number] for number in split["parts"]]
        tiles = [x for x in parts if x["part"] == "tile"]
        sizes = [x["shape"][split["axis"]] for x in tiles]
        assert (len(sizes), max(sizes)) == (split["count"], split["tile_size"])
        assert sum(sizes) == split["shape"][split["axis"]]
        assert sum(x["size_bytes"] for x in tiles) == split["size_bytes"]
        assert len({x["role"] for x in parts}) == 1


def test_no_byte_of_a_tensor_is_counted_twice(plan):
    document = document_of(plan)
    tensors = document["tensors"]
    for split in document["splits"]:
        parts = {number: tensors[number] for number in split["parts"]}
        live = (
            [number for number, x in parts.items() if x["start"] <= step < x["end"]]
            for step in {x["start"] for x in parts.values()}
        )
        assert split["live_bytes"] == max((bytes_under(document, x) for x in live), default=0)
    rows = Tables(document).at_peak()
    assert sorted(x for row in rows for x in row["parts"]) == sorted(document["peak"]["tensors"])
    assert [x["size_bytes"] for x in rows] == [bytes_under(document, x["parts"]) for x in rows]
    splits = [tensors[row["parts"][0]]["split"] for row in rows if row["is_split"]]
    assert len(splits) == len(set(splits)) > 0


def test_a_partial_sum_that_overwrites_the_last_counts_once():
    place = {"offset_bytes": 64, "size_bytes": 32, "inside": None}
    parts = [place | {"start": 0, "end": 5}, place | {"start": 4, "end": 9}]
    assert most_live_bytes([0, 1], parts) == 32
    parts[1]["offset_bytes"] = 96
    assert most_live_bytes([0, 1], parts) == 64


def test_recomputed_bytes_leave_out_halos_and_windows():
    document = document_of(tiled_plan())
    again = [x for x in document["tensors"] if x["role"] == "recomputed"]
    assert "window" in {x.get("part") for x in again}
    rows = [row for row in Tables(document).recomputed() if row["shape"] == WIDE]
    assert rows
    assert [row["size_bytes"] for row in rows] == [row["times"] * WIDE_BYTES for row in rows]


def test_a_halo_is_no_concat_of_the_users():
    plan = tiled_plan()
    document = document_of(plan)
    # `second` goes into `joined` twice, so one of the two is copied whenever that is computed.
    times = sum(split["layer"] == "joined" for split in document["splits"])
    assert {(copy.source, copy.concat) for copy in plan.concat_copies} == {("second", "joined")}
    assert len(plan.concat_copies) == len({copy.reason for copy in plan.concat_copies})
    assert plan.concat_copied_bytes == times * WIDE_BYTES
    halos = [x for x in document["copies"] if x["kind"] == "halo"]
    assert halos
    assert all(x["source"] == x["destination"] for x in halos)
    assert f"{format_bytes(sum(x['size_bytes'] for x in halos))} of halo copies" in str(plan)


def test_a_tensor_that_is_joined_is_still_one_tensor():
    plan = PLANS["barrier"]()
    document = document_of(plan)
    wholes = [x for x in document["tensors"] if x.get("part") == "whole"]
    assert ("narrow", [1, 2, 100, 48]) in [(x["layer"], x["shape"]) for x in wholes]
    joins = [x["size_bytes"] for x in document["copies"] if x["kind"] == "join"]
    assert sum(joins) == sum(x["size_bytes"] for x in wholes)
    assert plan.concat_copies == ()


def test_a_copy_of_a_tile_is_no_further_tile():
    plan = tiled_plan(flattened(), (64, 3, 8, 8))
    assert "copy" in {x.get("part") for x in document_of(plan)["tensors"]}
    test_tiles_add_up_to_their_tensor(plan)


def test_copies_take_few_rows_and_lose_no_bytes(plan):
    document = document_of(plan)
    rows = Tables(document).copies()
    assert len(rows) == len({(x["source"], x["destination"], x["reason"]) for x in rows}) < 20
    assert sum(x["size_bytes"] for x in rows) == sum(x["size_bytes"] for x in document["copies"])


def test_a_region_names_a_split_tensor_once():
    plan = tiled_plan()
    document = document_of(plan)
    for region, record in zip(plan.regions, document["regions"], strict=True):
        wholes = {document["tensors"][x].get("split", -1 - x) for x in record["members"]}
        assert len(region.members) == len(wholes)
    assert all(len(row["layers"]) > 1 for row in Tables(document).shared_regions())


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (IMAGE, "100 rows"),
        ((64, 3, 4, 4), "64 samples"),
        ((1, 3, 4, 900), "900 columns"),
        ((1, 3, 160, 6, 6), "160 slices"),
    ],
)
def test_the_text_says_how_layers_are_split(shape, words):
    plan = tiled_plan(skip_chain(rank=len(shape) - 2), shape)
    work = f"{document_of(plan)['extra_work']:.1%}"
    assert re.search(rf"\nTiled.* \d+ loops?, about {work} more work", str(plan))
    row = rf"  forward, {words} in \d+ tiles of (up to )?\d+: first, \.\.\., total \(\d+ layers\)"
    assert re.search(row, str(plan))


def test_fused_layers_are_listed():
    forward = [x for x in document_of(tiled_plan())["loops"] if x["phase"] == "forward"]
    assert {"norm", "relu", "joined"} <= {layer for x in forward for layer in x["layers"]}


@pytest.mark.parametrize("shape", [(1, 512, 8), (1, 2, 512, 8)])
def test_attentions_queries_are_not_called_rows(shape):
    q, k, v = (S.Variable(name) for name in "qkv")
    scores = S.softmax(S.batch_dot(q, k, transpose_b=True, name="scores"), axis=-1)
    symbol = S.batch_dot(scores, v)
    plan = symbol.plan(mx.reference(), memory_budget="600KiB", **dict.fromkeys("qkv", shape))
    assert {x["by"] for x in document_of(plan)["loops"]} == {None}
    assert re.search(
        rf"forward, axis {len(shape) - 2} of size 512 in \d+ tiles.*: scores", str(plan)
    )


def test_rows_give_whole_shapes_on_one_screen(plan):
    text = str(plan)
    assert_fits_a_screen(text)
    assert re.search(r"Tensors at the peak.*\n.* \(1, \d+, 100, 48\): \w+", text)
    assert re.search(r" \(1, \d+, 100, 48\): [\w ]+, in tiles\n", text)
    assert {shape[2] for shape in re.findall(r"\((1), (\d+), (\d+), 48\)", text)} == {"100"}


@pytest.mark.parametrize("name", [AWKWARD_NAMES[3], AWKWARD_NAMES[4], "x" * 500])
def test_names_add_no_lines(name):
    text = str(tiled_plan(skip_chain(name)))
    assert_fits_a_screen(text)
    assert text.replace("\n", "").isprintable()


def test_the_page_is_smaller_than_the_json(tmp_path):
    plan = tiled_plan(skip_chain(rank=3), (1, 3, 40, 12, 12))
    plan.save_html(tmp_path / "plan.html")
    assert (tmp_path / "plan.html").stat().st_size < len(plan.to_json())


def test_it_survives_a_pickle(plan):
    copy = pickle.loads(pickle.dumps(plan))
    assert (str(copy), copy._repr_html_()) == (str(plan), plan._repr_html_())


def test_every_key_is_documented(plan):
    document = document_of(plan)
    lists = (document[key] for key in ("splits", "loops", "tensors", "copies"))
    keys = {*document, *(key for records in lists for record in records for key in record)}
    keys |= {x["part"] for x in document["tensors"] if "part" in x}
    keys |= {x["kind"] for x in document["copies"]}
    assert keys <= set(re.findall(r"`\"?(\w+)\"?`", (ROOT / "docs/reports.md").read_text()))
