"""The census counts rightly, and the kernels keep the counts that they have reached."""

import pytest

import graphc as mx
from benchmarks.gpu import census, disassembly
from benchmarks.gpu.census import step_work, take_census
from benchmarks.gpu.disassembly import Loop, main_loop
from benchmarks.gpu.workloads import FULL
from benchmarks.networks import NETWORKS
from tests.conftest import lasting_folder

pytestmark = pytest.mark.cuda

S = mx.sym
ARCHITECTURES = "sm_80", "sm_90", "sm_120"


@pytest.fixture
def folder(request, real_cupy):
    return lasting_folder(request, "census")


def listing(*lines):
    return "\n".join(x if x.endswith(":") else f" /*00f0*/ {x} ;" for x in lines)


def test_the_main_loop_is_the_innermost_that_loads_and_multiplies_most():
    text = listing(
        *("LDG.E R0, [R2]", ".L_x_0:", ".L_x_1:", "LDGSTS.E.BYPASS.128 [R1], [R2]"),
        *("@P0 BRA `(.L_x_2)", "@!P1 LDG.E.U16 R0, [R2]", ".L_x_2:", "FFMA R1, R1, R1, R1"),
        *("HMMA.16816.F32.BF16 R4, R8, R12, R4", "HMMA.1688.F32.TF32 R4, R8, R12, R4"),
        *("@!P0 BRA `(.L_x_1)", ".L_x_3:", "LDG.E.128 R0, [R2]", "LDG.E.128 R4, [R2]"),
        *("FFMA R1, R1, R1, R1", "@P2 BRA `(.L_x_3)", "@P3 BRA `(.L_x_0)", "EXIT"),
    )
    assert main_loop(text) == Loop(7, 4096 + 2048, (16, 2))


def test_a_listing_that_cannot_be_counted_is_refused():
    nested = listing(
        *(".L_x_0:", "LDG.E R0, [R2]", ".L_x_1:", "HMMA.1688.F32.TF32 R4, R8, R12, R4"),
        *("@P0 BRA `(.L_x_1)", "@P1 BRA `(.L_x_0)", "EXIT"),
    )
    with pytest.raises(ValueError, match="inner loop"):
        main_loop(nested)
    with pytest.raises(ValueError, match="not one of nvdisasm's"):
        main_loop("")


def convolution(x, name, filters, **options):
    options = {"kernel": (3, 3), "pad": (1, 1), **options}
    return S.Convolution(x, num_filter=filters, no_bias=True, name=name, **options)


def block(channels, filters, **options):
    """The layer `counted` has a norm on each side, and runs in all three directions."""
    x = convolution(S.var("data"), "stem", channels, kernel=(1, 1), pad=(0, 0))
    x = convolution(S.relu(S.BatchNorm(x)), "counted", filters, **options)
    return convolution(S.relu(S.BatchNorm(x)), "head", 8, kernel=(1, 1), pad=(0, 0))


def test_a_strided_layer_has_the_same_flop_in_each_direction():
    work = step_work(block(32, 48, stride=(2, 2)), (4, 8, 20, 20), "float32", "counted")
    assert [x.flop for x in work if x.flop] == [2 * 4 * 10 * 10 * 48 * 32 * 9] * 3


def test_the_model_of_one_product():
    symbol = convolution(S.var("data"), "only", 24, kernel=(1, 1), pad=(0, 0))
    forward = next(x for x in step_work(symbol, (1, 40, 10, 10), "float32") if x.flop)
    assert forward.traffic_bytes == 4 * (100 * 40 + 24 * 40 + 100 * 24)
    rows, columns = forward.launch.tile
    warps, tiles = forward.launch.threads // 32, -(-100 // rows) * -(-24 // columns)
    # A trip takes 16 steps along K, so 40 take three.
    loop = Loop(10**6, 2 * rows * columns * 16 // warps, ())
    assert forward.instructions(loop) == tiles * warps * 3 * 10**6
    assert forward.seconds(loop) == pytest.approx(2e-6 + tiles * warps * 3e6 / 924e9)
    assert forward.seconds(loop._replace(instructions=0)) == 2e-6 + forward.traffic_bytes / 3e12


@pytest.mark.parametrize(
    ("batch", "side", "loads"),
    [
        (1, 4, 9),  # the direct kernel loads an input for each tap
        (64, 14, 1),  # one tile covers the image
        (64, 28, (30 / 28) ** 2),  # two tiles along each side both load the rows where they meet
    ],
)
def test_the_rereads_of_a_window(batch, side, loads):
    symbol = convolution(S.var("data"), "only", 32, num_group=32)
    work = step_work(symbol, (batch, 32, side, side), "bfloat16")
    forward = next(x for x in work if x.launch.kernel.name.endswith("depthwise"))
    (data,) = (x.view for x in forward.launch.params.members["data"].leaves() if hasattr(x, "view"))
    assert forward.reread_bytes == pytest.approx(
        (loads - 1) * batch * 32 * side**2 * data.item_bytes
    )


def test_the_command_counts_one_kernel_and_compiles_it_once(tmp_path, capsys, monkeypatch, folder):
    arguments = ["densenet-bc-40", "--layer", "scores", "--kernel", "weight_gradient"]
    arguments += ["--cache", str(tmp_path)]
    assert census.main(arguments) == 0
    printed = capsys.readouterr().out
    assert "| Kernels that spill | 0 of 1 compiled |" in printed
    monkeypatch.setattr(disassembly, "_compile", None)
    census.main(arguments)
    assert capsys.readouterr().out == printed
    with pytest.raises(SystemExit):
        census.main([*arguments, "--layer", "no such layer"])
    assert "no launch of densenet-bc-40 matches" in capsys.readouterr().err


def spilling(counted):
    return [kernel.name for kernel, compiled in counted.compiled.items() if compiled.spilled_bytes]


def test_the_main_loop_of_a_convolution_stays_short(folder):
    work = step_work(block(128, 128), (64, 8, 28, 28), "bfloat16", "counted")
    counted = take_census([x for x in work if x.flop][:1], "sm_90", folder)
    assert counted.loop_cost <= 4
    assert spilling(counted) == []


def windows_of(work):
    return [x for x in work if x.is_window]


def test_a_depthwise_layer_loads_its_input_about_once_and_16_bytes_at_a_time(folder):
    work = windows_of(step_work(block(128, 128, num_group=128), (64, 8, 56, 56), "bfloat16"))
    assert len(work) == 3
    assert all(x.reread_bytes <= 0.15 * x.traffic_bytes for x in work)
    counted = take_census(work[:1], "sm_90", folder)
    assert [set(x.main_loop.loads) for x in counted.compiled.values()] == [{16}]
    assert spilling(counted) == []


def network_work(name, precision):
    shape = NETWORKS[name].data_shape(dict(FULL.timed_steps)[name])
    return step_work(NETWORKS[name].symbol(), shape, precision)


@pytest.mark.exhaustive
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, "bfloat16") for name, _ in FULL.timed_steps),
        ("densenet-121", "TF32"),
        ("resnet-50", "TF32"),
    ],
)
def test_no_kernel_of_a_step_spills(name, precision, architecture, folder):
    assert spilling(take_census(network_work(name, precision), architecture, folder)) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "precision", "launches", "loop_cost", "milliseconds"),
    [
        ("densenet-121", "bfloat16", 800, 6, 9.7),
        ("resnet-50", "bfloat16", 380, 3.3, 8.9),
        ("densenet-121", "TF32", 800, 10, 14.4),
        ("resnet-50", "TF32", 380, 6.6, 15.8),
    ],
)
def test_a_step_keeps_its_counts(name, precision, launches, loop_cost, milliseconds, folder):
    counted = take_census(network_work(name, precision), "sm_90", folder)
    assert len(counted.work) <= launches
    assert counted.loop_cost <= loop_cost
    assert counted.seconds <= milliseconds / 1e3


@pytest.mark.exhaustive
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["mobilenet", "densenet-121"])
def test_the_windows_of_a_network_load_wide(name, architecture, folder):
    counted = take_census(windows_of(network_work(name, "bfloat16")), architecture, folder)
    assert counted.reread_share <= 0.1
    assert {size for x in counted.compiled.values() for size in x.main_loop.loads} == {16}


@pytest.mark.exhaustive
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("kernel", [(5, 5), (7, 7), (3, 3, 3)])
def test_large_depthwise_windows_do_not_spill(kernel, architecture, folder):
    rank, pad = len(kernel), tuple(taps // 2 for taps in kernel)
    x = S.var("data")
    for name in "first", "counted", "last":
        x = S.relu(S.BatchNorm(convolution(x, name, 64, kernel=kernel, pad=pad, num_group=64)))
    work = windows_of(step_work(x, (8, 64, *(28,) * rank), "bfloat16", "counted"))
    assert [x.launch.kernel.name.split("_")[0] for x in work] == ["stencil"] * 3
    assert spilling(take_census(work, architecture, folder)) == []
