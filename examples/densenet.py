"""DenseNet-BC (Huang et al., 2017) for small images."""

from collections.abc import Sequence

import graphc as mx


def densenet(blocks: Sequence[int], growth: int, classes: int) -> mx.sym.Symbol:
    """`blocks` has the number of layers in each dense block."""

    def activate(x: mx.sym.Symbol, name: str) -> mx.sym.Symbol:
        normal = mx.sym.BatchNorm(x, fix_gamma=False, eps=1e-5, name=f"{name}_norm")
        return mx.sym.Activation(normal, act_type="relu", name=f"{name}_relu")

    def convolve(x: mx.sym.Symbol, filters: int, size: int, name: str) -> mx.sym.Symbol:
        window = {"kernel": (size, size), "pad": (size // 2, size // 2)}
        return mx.sym.Convolution(x, num_filter=filters, no_bias=True, name=name, **window)

    channels = 2 * growth
    x = convolve(mx.sym.Variable("data"), channels, 3, "stem")
    for block, layers in enumerate(blocks, 1):
        if block > 1:
            channels //= 2
            name = f"transition{block}"
            x = convolve(activate(x, name), channels, 1, name)
            x = mx.sym.Pooling(
                x, pool_type="avg", kernel=(2, 2), stride=(2, 2), name=f"{name}_pool"
            )
        for layer in range(1, layers + 1):
            name = f"block{block}_layer{layer}"
            narrow = convolve(activate(x, f"{name}_1x1"), 4 * growth, 1, f"{name}_1x1")
            features = convolve(activate(narrow, f"{name}_3x3"), growth, 3, f"{name}_3x3")
            x = mx.sym.Concat(x, features, dim=1, name=name)
            channels += growth
    pooled = mx.sym.Pooling(activate(x, "head"), pool_type="avg", global_pool=True)
    scores = mx.sym.FullyConnected(pooled, num_hidden=classes, name="scores")
    return mx.sym.SoftmaxOutput(scores, normalization="batch", name="softmax")
