"""Lowers pooling over regions of interest, and its gradient, to kernels/roi_pool.cuh."""

from backends.cuda.direct import launch_direct, launch_grid_stride, lower_map
from backends.cuda.epilogues import epilogue_struct
from backends.cuda.formulas import Lanes, prologue_struct
from backends.cuda.launches import LoweringContext, Template
from backends.cuda.params import Address, Divisor, Member
from backends.formula import ADDITION, IDENTITY
from backends.instructions import Epilogue, Output, RoiPool, Scalar, channels_last
from backends.sizes import Size, capacities, capacity
from backends.views import View

_CHANNEL = Lanes(1, 1)
_FILES = ("direct", "roi_pool")


def lower_roi_pool(context: LoweringContext, instruction: RoiPool) -> None:
    images, pooled = instruction.images, instruction.pooled
    bounds = zip(("image", "top", "bottom", "left", "right"), instruction.bounds, strict=True)
    search: dict[str, Member] = {
        "images": prologue_struct(context, images, _CHANNEL),
        **{name: prologue_struct(context, view, _CHANNEL) for name, view in bounds},
        "image_count": images.shape[0],
        "height": images.shape[2],
        "width": images.shape[3],
    }
    if instruction.gradient:
        _lower_gradient(context, search, pooled, instruction.gradient)
    else:
        epilogue = Epilogue.storing(pooled)
        launch_direct(
            context,
            Template("Direct<Params, RoiPool>", _FILES),
            epilogue,
            channels_last(4),
            _CHANNEL,
            search,
        )


def _lower_gradient(
    context: LoweringContext, search: dict[str, Member], pooled: View, gradient: View
) -> None:
    _, channels, bin_rows, bin_columns = capacities(pooled.shape)
    bins, height = pooled.shape[0] * bin_rows * bin_columns, capacity(gradient.shape[2])
    argmax = context.scratch.reserve((bins, channels), dtype="int64")
    common: dict[str, Member] = {
        "bins": bins,
        "channels": Divisor(channels),
        "bin_rows": Divisor(bin_rows),
        "bin_columns": Divisor(bin_columns),
    }

    def launch(name: str, items: Size, members: dict[str, Member]) -> None:
        template = Template(f"{name}<Params>", _FILES)
        launch_grid_stride(context, template, items * channels, common | members)

    launch("RoiArgmax", bins, search | {"argmax": Address(argmax, is_written=True)})
    lower_map(context, Epilogue(gradient.shape, (Scalar(0.0),), IDENTITY, (Output(gradient),)))
    adding = Epilogue(gradient.shape, (gradient,), ADDITION, (Output(gradient),))
    image_rows = gradient.shape[0] * height
    scattering: dict[str, Member] = {
        "argmax": Address(argmax),
        "image_rows": image_rows,
        "height": Divisor(height),
        "width": gradient.shape[3],
        "pooled": prologue_struct(context, pooled, _CHANNEL),
        "epilogue": epilogue_struct(context, adding, _CHANNEL, {}),
    }
    launch("RoiPoolGradient", image_rows, scattering)
