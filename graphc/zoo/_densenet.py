"""DenseNet-BC (Huang et al., 2017)."""

from graphc import symbol as sym
from graphc.symbol import Symbol
from graphc.zoo._checks import checked_count, checked_spatial_dims
from graphc.zoo._layers import activate, classify, convolve, halve, imagenet_stem

# No depth here is 6n + 4, so a depth says which family is meant.
IMAGENET_BLOCKS = {
    121: (6, 12, 24, 16),
    169: (6, 12, 32, 32),
    201: (6, 12, 48, 32),
    264: (6, 12, 64, 48),
}


def densenet(
    depth: int, *, classes: int | None = None, growth: int | None = None, spatial_dims: int = 2
) -> Symbol:
    """A DenseNet classifier, with the inputs `data` and `softmax_label`.

    A `depth` of 121, 169, 201 or 264 is for ImageNet, by default with 1000 classes and a growth of
    32. One of 6n + 4, such as 40 or 100, is DenseNet-BC for small images: three blocks of n layers,
    by default with 10 classes and a growth of 12. With `spatial_dims=3` it takes volumes.
    """
    depth = checked_count("densenet", "depth", depth)
    is_for_imagenet = depth in IMAGENET_BLOCKS
    if not is_for_imagenet and (depth < 10 or depth % 6 != 4):
        raise ValueError(
            f"densenet: depth must be one of {list(IMAGENET_BLOCKS)} for ImageNet, "
            f"or one of 10, 16, 22 and so on for small images, not {depth}"
        )
    blocks = IMAGENET_BLOCKS[depth] if is_for_imagenet else ((depth - 4) // 6,) * 3
    usual_classes, usual_growth = (1000, 32) if is_for_imagenet else (10, 12)
    classes = usual_classes if classes is None else checked_count("densenet", "classes", classes)
    growth = usual_growth if growth is None else checked_count("densenet", "growth", growth)
    rank = checked_spatial_dims("densenet", spatial_dims)

    x, channels = sym.Variable("data"), 2 * growth
    if is_for_imagenet:
        x = imagenet_stem(x, channels, rank=rank)
    else:
        x = convolve(x, "stem", channels, 3, rank=rank)
    for block, layers in enumerate(blocks, 1):
        for layer in range(1, layers + 1):
            x = _dense_layer(x, f"block{block}_layer{layer}", growth, rank)
        channels += layers * growth
        if block < len(blocks):
            channels //= 2
            name = f"transition{block}"
            x = halve(_activate_and_convolve(x, name, channels, 1, rank), name, "avg", rank=rank)
    return classify(activate(x, "head"), classes)


def _dense_layer(x: Symbol, name: str, growth: int, rank: int) -> Symbol:
    narrow = _activate_and_convolve(x, f"{name}_1x1", 4 * growth, 1, rank)
    new = _activate_and_convolve(narrow, f"{name}_3x3", growth, 3, rank)
    return sym.Concat(x, new, name=name)


def _activate_and_convolve(x: Symbol, name: str, filters: int, size: int, rank: int) -> Symbol:
    return convolve(activate(x, name), name, filters, size, rank=rank)
