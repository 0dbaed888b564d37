"""What the JSON and the text say about mixed precision."""

import math
import pickle
import re

import pytest

import graphc as mx
from tests import ROOT
from tests.reports.plans import (
    AWKWARD_NAMES,
    SHAPE,
    S,
    convolve,
    dense_block,
    document_of,
    largest_tensor,
    training_plan,
)
from tests.reports.test_text import assert_fits_a_screen
from tests.support.rounding import MIXED

OUTSIDE = "it is not between two convolutions or matrix products"
PIXELS = 8 * 16 * 16


@pytest.fixture(scope="module", params=[None, "min"])
def plan(request):
    return training_plan(dense_block(), optimizations=MIXED, memory_budget=request.param)


def chain_plan(name="kept"):
    """`first` lies between two products, and `name` after the last. Both are live at the peak."""
    kept = convolve(convolve(S.Variable("data"), "first", 4), name, 32)
    return S.tanh(kept[:, 0, 0, 0]).plan(mx.reference(), "null", optimizations=MIXED, data=SHAPE)


def test_the_figures_of_a_short_chain():
    document = document_of(chain_plan())
    first, kept = document["tensors"][:2]
    assert (first["dtype"], kept["dtype"], kept["why_float32"]) == ("bfloat16", "float32", OUTSIDE)
    assert document["mixed_precision"] == {
        "bytes_by_dtype": {"bfloat16": 4 * PIXELS * 2, "float32": 32 * PIXELS * 4},
        "reasons": [{"reason": OUTSIDE, "size_bytes": 32 * PIXELS * 4, "tensors": [1]}],
    }
    text = str(chain_plan())
    assert "\nMixed precision, at the peak: 16.0 KiB in bfloat16, 256.0 KiB in float32\n" in text
    assert re.search(rf"\nKept in float32.*\n +256.0 KiB  kept: {OUTSIDE}\n", text)


def test_each_float32_tensor_has_one_reason(plan):
    document = document_of(plan)
    reasons = document["mixed_precision"]["reasons"]
    listed = [(number, x["reason"]) for x in reasons for number in x["tensors"]]
    tensors = list(enumerate(document["tensors"]))
    assert sorted(listed) == [(n, x["why_float32"]) for n, x in tensors if x["dtype"] == "float32"]
    assert not any("why_float32" in x for _, x in tensors if x["dtype"] != "float32")
    for record in reasons:
        sizes = [document["tensors"][number]["size_bytes"] for number in record["tensors"]]
        assert sizes == sorted(sizes, reverse=True)
        assert sizes[0] <= record["size_bytes"] <= document["lower_bound_bytes"]


def test_the_bytes_add_up(plan):
    document = document_of(plan)
    for tensor in document["tensors"]:
        if tensor["dtype"]:
            item_bytes = {"bfloat16": 2, "float32": 4}[tensor["dtype"]]
            assert tensor["size_bytes"] == math.prod(tensor["shape"]) * item_bytes
    assert largest_tensor(document, "narrow0")["dtype"] == "bfloat16"
    typed_bytes = sum(document["mixed_precision"]["bytes_by_dtype"].values())
    assert typed_bytes + document["bytes_by_role"]["scratch"] == plan.lower_bound_bytes
    assert sum(document["bytes_by_role"].values()) == plan.total_bytes


def test_the_naive_arena_stays_float32(plan):
    assert plan.naive_bytes == training_plan(dense_block()).naive_bytes
    assert "naive arena, with a float32 buffer" in str(plan)


def test_it_fits_a_screen(plan):
    assert_fits_a_screen(str(plan))


def test_it_survives_a_pickle():
    plan = chain_plan()
    copy = pickle.loads(pickle.dumps(plan))
    assert (str(copy), copy.to_json()) == (str(plan), plan.to_json())


@pytest.mark.parametrize("name", [*AWKWARD_NAMES, "x" * 500])
def test_names_add_no_lines(name):
    text = str(chain_plan(name))
    assert_fits_a_screen(text)
    assert text.replace("\n", "").isprintable()
    assert text.count("\n") == str(chain_plan()).count("\n")


def test_a_network_without_products_is_not_called_mixed():
    made = S.tanh(S.Variable("data"))
    plain, mixed = ((made * made[:, ::-1]).plan(optimizations=x, data=SHAPE) for x in (None, MIXED))
    assert "float32" not in str(mixed)
    assert document_of(mixed).keys() == document_of(plain).keys()
    assert "why_float32" not in mixed.to_json()


def test_every_key_and_reason_is_documented(plan):
    precision = document_of(plan)["mixed_precision"]
    keys = {"mixed_precision", "why_float32", *precision, *precision["reasons"][0]}
    assert keys <= set(re.findall(r"`(\w+)`", (ROOT / "docs/reports.md").read_text()))
    for record in precision["reasons"]:
        assert f"| {record['reason']} |" in (ROOT / "docs/memory.md").read_text()
