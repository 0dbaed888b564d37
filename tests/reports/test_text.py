"""A plan as text. tests/compiler/golden/plan.txt holds a whole one."""

import re

import pytest

import graphc as mx
from tests.reports.plans import AWKWARD_NAMES, S, dense_block, plan_named, training_plan
from tests.support.harness import WHOLE


def assert_fits_a_screen(text):
    lines = text.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 120


def test_every_section_gets_rows_on_a_crowded_screen():
    repeated = S.Concat(*[S.tanh(S.Variable("extra", shape=(2, 3)), name="again")] * 9, name="all")
    symbol = S.Group([dense_block(12), repeated])
    text = str(training_plan(symbol, memory_budget="min", optimizations=WHOLE))
    assert_fits_a_screen(text)
    for title in "Shared regions", "Tensors at the peak", "Recomputed", "Copies":
        assert re.search(rf"^{title}.* \(largest \d of \d+\)\n +[\d.]+ \w+  \w", text, re.MULTILINE)
    assert re.search(r"more work.*\n +256.0 KiB  narrow\d+\n", text)


def test_the_title_gives_the_budget():
    title = str(training_plan(dense_block(), memory_budget="1GiB")).splitlines()[0]
    assert title.endswith("in all, of a budget of 1.00 GiB")


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_add_no_lines_and_no_control_characters(name):
    text = str(plan_named(name))
    assert text.replace("\n", "").isprintable()
    assert text.count("\n") == str(plan_named("made")).count("\n")
    assert (name in text) == name.isprintable()


def test_control_characters_show_as_escapes():
    assert r"a\n\x1b[0m into joined" in str(plan_named("a\n\x1b[0m"))


def test_a_long_name_keeps_its_ends_and_leaves_room_for_the_reason():
    text = str(plan_named(f"first{'x' * 500}last"))
    assert_fits_a_screen(text)
    assert re.search(r"firstx+\.\.\.x+last into joined: the source already lives in another", text)


def test_an_empty_arena():
    text = str(S.relu(S.Variable("data")).plan(mx.reference(), "null", data=(2, 3)))
    assert "0 B  arena" in text
    assert "Tensors at the peak: none" in text
