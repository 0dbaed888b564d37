"""Names and text from a file reach a terminal only as text."""

import logging

import pytest

import graphc as mx
from graphc._command.main import main

NAME, ESCAPED = "a\x1b[2J", r"a\x1b[2J"
NET = mx.sym.FullyConnected(mx.sym.Variable(NAME), num_hidden=2, name=f"{NAME}_dense")


def assert_escaped(text):
    assert ESCAPED in text
    assert text.replace("\n", "").isprintable()


def test_a_symbol():
    assert_escaped(repr(NET))
    assert_escaped(NET.debug_str())


@pytest.mark.parametrize("stage", ["primitives", "shared", "gradients", "fused", "instructions"])
def test_a_stage(stage):
    assert_escaped(NET.plan(**{NAME: (2, 3)}).stage(stage))
    broken = mx.sym.relu(mx.sym.Variable("a\nrest"), name="b\nrest")
    assert "\nrest" not in broken.plan(**{"a\nrest": (2, 3)}).stage(stage)


@pytest.mark.parametrize(
    "action",
    [
        lambda: NET.infer_shape((2, 3), (7, 7)),
        lambda: NET(3),
        lambda: mx.sym.Concat(NET, num_args=NAME),
        lambda: mx.init.One()(NAME, mx.nd.ones(2)),
        lambda: mx.init.Load({})(NAME, mx.nd.ones(2)),
    ],
)
def test_an_error(action):
    with pytest.raises((mx.MXNetError, TypeError, ValueError)) as caught:
        action()
    assert_escaped(str(caught.value))


def test_an_initialisers_log(caplog):
    caplog.set_level(logging.INFO)
    mx.init.One().set_verbosity(True)(f"{NAME}_weight", mx.nd.ones(2))
    assert_escaped(*caplog.messages)


def test_the_command(tmp_path, capsys):
    NET.save(tmp_path / "net.json")
    assert main(["plan", str(tmp_path / "net.json")]) == 1
    assert_escaped(capsys.readouterr().err)
