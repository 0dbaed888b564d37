"""Lowers the pooling of boxes, and its gradient."""

from backends.cuda.epilogues import epilogue_record
from backends.cuda.formulas import Lanes, source_record
from backends.cuda.launches import BUSY_BLOCKS, Template, Workshop
from backends.cuda.records import WORD_BYTES, Address, Divisor, Member
from backends.cuda.sweeps import THREADS, lower_map, sweep
from backends.formula import IDENTITY, Formula, Function
from backends.instructions import CHANNELS_LAST, Epilogue, Output, RoiPool, Scalar
from backends.sizes import Size, capacities, capacity, ceiling_division
from backends.views import View

_CHANNEL = Lanes(1, 1)
_FILES = ("sweeps", "boxes")
_ADDITION = Formula(inputs=2, steps=((Function.ADD, (0, 1)),), results=(2,))


def lower_boxes(shop: Workshop, instruction: RoiPool) -> None:
    images, pooled = instruction.images, instruction.pooled
    bounds = zip(("image", "top", "bottom", "left", "right"), instruction.bounds, strict=True)
    search: dict[str, Member] = {
        "images": source_record(shop, images, _CHANNEL),
        **{name: source_record(shop, view, _CHANNEL) for name, view in bounds},
        "image_count": images.shape[0],
        "height": images.shape[2],
        "width": images.shape[3],
    }
    if instruction.gradient:
        _lower_gradient(shop, search, pooled, instruction.gradient)
    else:
        epilogue = Epilogue.storing(pooled)
        sweep(
            shop, Template("Sweep<Job, PoolBin>", _FILES), epilogue, CHANNELS_LAST, _CHANNEL, search
        )


def _lower_gradient(
    shop: Workshop, search: dict[str, Member], pooled: View, gradient: View
) -> None:
    _, channels, bin_rows, bin_columns = capacities(pooled.shape)
    bins, height = pooled.shape[0] * bin_rows * bin_columns, capacity(gradient.shape[2])
    winners = shop.reserve((bins, channels, WORD_BYTES // shop.item_bytes))
    common: dict[str, Member] = {
        "bins": bins,
        "channels": Divisor(channels),
        "bin_rows": Divisor(bin_rows),
        "bin_columns": Divisor(bin_columns),
    }

    def launch(name: str, items: Size, members: dict[str, Member]) -> None:
        blocks = min(ceiling_division(capacity(items) * channels, THREADS), 4 * BUSY_BLOCKS)
        shop.launch(Template(f"{name}<Job>", _FILES), (blocks, 1), THREADS, common | members)

    launch("FindWinners", bins, search | {"winners": Address(winners, is_written=True)})
    lower_map(shop, Epilogue(gradient.shape, (Scalar(0.0),), IDENTITY, (Output(gradient),)))
    adding = Epilogue(gradient.shape, (gradient,), _ADDITION, (Output(gradient),))
    lines = gradient.shape[0] * height
    rewarding: dict[str, Member] = {
        "winners": Address(winners),
        "lines": lines,
        "height": Divisor(height),
        "width": gradient.shape[3],
        "pooled": source_record(shop, pooled, _CHANNEL),
        "epilogue": epilogue_record(shop, adding, _CHANNEL, {}),
    }
    launch("RewardWinners", lines, rewarding)
