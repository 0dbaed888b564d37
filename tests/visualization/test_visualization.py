"""mx.viz: the table of layers, and the drawing."""

import importlib
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import graphc as mx
from tests.support.harness import variables

S = mx.sym
data, y, w = variables("data y w")
IMAGES = {"data": (1, 2, 5, 5)}


@pytest.fixture
def classifier():
    x = S.Convolution(data, kernel=(3, 3), num_filter=4, name="conv")
    x = S.Activation(S.BatchNorm(x, name="norm"), act_type="relu", name="relu")
    x = S.Pooling(S.Concat(x, x, name="both"), kernel=(2, 2), stride=(1, 2), name="pool")
    return S.SoftmaxOutput(S.FullyConnected(x, num_hidden=3, name="scores"), name="softmax")


@pytest.fixture
def summary(capsys):
    """The words of each line, without the rules and the heading."""

    def lines(*arguments, **keywords):
        mx.viz.print_summary(*arguments, **keywords)
        return [line.split() for line in capsys.readouterr().out.splitlines() if " " in line][1:]

    return lines


def test_both_spellings():
    assert importlib.import_module("graphc.viz") is mx.viz is mx.visualization


class TestSummary:
    def test_layout(self, capsys):
        symbol = S.FullyConnected(data, num_hidden=3, name="a_long_layer_name")
        mx.viz.print_summary(symbol, {"data": (8, 2, 5)}, 56, [20, 33, 41, 56])
        assert capsys.readouterr().out.splitlines() == [
            "_" * 56,
            "Layer (type)        Output Shape Param # Previous Layer ",
            "=" * 56,
            "data(null)          2x5          0                      ",
            "_" * 56,
            "a_long_layer_name(Fu3            33      data           ",
            "=" * 56,
            "Total params: 33",
            "_" * 56,
        ]

    def test_rows(self, classifier, summary):
        assert summary(classifier, IMAGES) == [
            ["data(null)", "2x5x5", "0"],
            ["conv(Convolution)", "4x3x3", "76", "data"],
            ["norm(BatchNorm)", "4x3x3", "8", "conv"],
            ["relu(Activation)", "4x3x3", "0", "norm"],
            ["both(Concat)", "8x3x3", "0", "relu"],
            ["relu"],
            ["pool(Pooling)", "8x2x1", "0", "both"],
            ["scores(FullyConnected)", "3", "51", "pool"],
            ["softmax(SoftmaxOutput)", "3", "0", "scores"],
            ["Total", "params:", "135"],
        ]

    def test_layers_that_share_a_name_and_a_weight(self, summary):
        window = {"kernel": (2, 2), "num_filter": 2, "name": "twin"}
        symbol = S.Deconvolution(S.Deconvolution(data, w, **window), w, **window)
        assert summary(symbol, IMAGES)[1:] == [
            ["twin(Deconvolution)", "2x6x6", "16", "data"],
            ["twin(Deconvolution)", "2x7x7", "0", "twin"],
            ["Total", "params:", "16"],
        ]

    def test_a_name_makes_a_parameter_unless_its_shape_is_given(self, summary):
        symbol = data * S.Variable("pixel_weight")
        assert summary(symbol, IMAGES)[-1][-1] == "50"
        assert summary(symbol, IMAGES | {"pixel_weight": (1, 2, 5, 5)})[-1][-1] == "0"

    def test_a_volume_that_is_only_storage_needs_no_shape_and_is_no_input(self, summary):
        volume = S.Variable("volume", shape=(7, 4, 5, 5))
        volume[:, :2] = data
        volume[:, 2:] = S.Convolution(volume[:, :2], kernel=(1, 1), num_filter=2)
        rows = summary(volume, IMAGES)
        assert [row[0] for row in rows if "(null)" in row[0]] == ["data(null)"]
        assert rows[-1][-1] == "6"

    def test_without_shapes_nothing_is_guessed(self, classifier, summary):
        rows = summary(classifier)
        assert rows[1] == ["conv(Convolution)", "?", "data"]
        assert rows[-1][2] == "unknown"

    def test_a_name_stays_on_its_line(self, summary):
        assert summary(S.Variable("a\nb\x1b[2J"))[0] == [r"a\nb\x1b[2J(null)", "0"]

    @pytest.mark.parametrize("positions", [(), (0.5, 1), (0.6, 0.5, 0.7, 1), (-9, 20, 30, 40)])
    def test_bad_positions(self, positions):
        with pytest.raises(ValueError, match="ends of four columns"):
            mx.viz.print_summary(data, positions=positions)


@pytest.mark.parametrize("show", [mx.viz.print_summary, mx.viz.plot_network])
def test_bad_input(show):
    with pytest.raises(TypeError, match="must be a Symbol, not str"):
        show("data")
    with pytest.raises(ValueError, match=r"shape is incomplete.*Variable 'y'"):
        show(S.Group([data, y]), shape=IMAGES)
    with pytest.raises(mx.MXNetError, match=r"shape got \['date'\]"):
        show(data, shape={"date": (1,)})


def render(drawing):
    """The text of each node, and each edge as (source's text, reader's text, its own text)."""
    if not shutil.which("dot"):
        pytest.skip("Graphviz's dot is not installed")
    groups = ElementTree.fromstring(drawing.pipe("svg", quiet=True)).findall(".//{*}g/{*}g")
    nodes, edges = {}, []
    for group in groups:
        text = "\n".join(line.text for line in group.findall("{*}text"))
        if group.get("class") == "node":
            nodes[group.findtext("{*}title")] = text
        else:
            edges.append((*group.findtext("{*}title").split("->"), text))
    return sorted(nodes.values()), sorted((nodes[b], nodes[a], text) for a, b, text in edges)


class TestDrawing:
    def test_layers_and_edges(self, classifier):
        drawing = mx.viz.plot_network(classifier, "net", "png", IMAGES, {"data": "float64"})
        assert (drawing.name, drawing.format) == ("net", "png")
        assert render(drawing)[1] == [
            ("Activation\nrelu", "both", "4x3x3(float64)"),
            ("Activation\nrelu", "both", "4x3x3(float64)"),
            ("Convolution\n3x3/1, 4", "norm", "4x3x3(float64)"),
            ("FullyConnected\n3", "softmax", "3(float64)"),
            ("Pooling\nmax, 2x2/1x2", "FullyConnected\n3", "8x2x1(float64)"),
            ("both", "Pooling\nmax, 2x2/1x2", "8x3x3(float64)"),
            ("data", "Convolution\n3x3/1, 4", "2x5x5(float64)"),
            ("norm", "Activation\nrelu", "4x3x3(float64)"),
            ("softmax_label", "softmax", "(float64)"),
        ]

    def test_weights_on_request(self, classifier):
        nodes, edges = render(mx.viz.plot_network(classifier, shape=IMAGES, hide_weights=False))
        assert "norm_moving_var" in nodes
        assert ("conv_weight", "Convolution\n3x3/1, 4", "4x2x3x3") in edges

    def test_node_attributes(self):
        source = mx.viz.plot_network(S.tanh(data, name="out"), node_attrs={"width": "7"}).source
        (line,) = (line for line in source.splitlines() if line.startswith("\tout ["))
        assert "width=7" in line

    @pytest.mark.parametrize("outline", ["box", "record"])
    @pytest.mark.parametrize(
        "name",
        ["plain", "<b>x</b>", 'a"];b', "a:b", "end\\", r"\N\l\"", "&lt;", "{a|b}", "node", "層"],
    )
    def test_names_stay_text_even_when_shared(self, name, outline):
        symbol = S.tanh(S.tanh(data, name=name), name=name)
        nodes, edges = render(mx.viz.plot_network(symbol, name, node_attrs={"shape": outline}))
        assert nodes == sorted(["data", name, name])
        assert edges == sorted([("data", name, ""), (name, name, "")])

    def test_control_characters_are_spelt_out(self):
        assert render(mx.viz.plot_network(S.Variable("a\n\0")))[0] == [r"a\n\x00"]

    def test_incomplete_types(self):
        with pytest.raises(ValueError, match=r"type is incomplete.*Variable 'y'"):
            mx.viz.plot_network(S.Group([data, y]), dtype={"data": "float32"})

    def test_only_drawing_needs_graphviz(self):
        program = (
            "import sys; sys.modules['graphviz'] = None; import graphc as mx; x = mx.sym.var('x');"
            "mx.viz.print_summary(x); mx.viz.plot_network(x)"
        )
        command = [sys.executable, "-c", program]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert "Total params: 0" in done.stdout
        assert "ImportError: plot_network needs the Python package graphviz" in done.stderr
