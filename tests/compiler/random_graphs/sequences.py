"""Grows networks with the layers of transformers and decoders, on images taken as sequences."""

from math import prod

from tests.compiler.random_graphs.growing import Image, S
from tests.compiler.random_graphs.reshaping import ReshapingGrower


class SequenceGrower(ReshapingGrower):
    def layers(self):
        own = self.token_layers, self.token_layers, self.heads, self.merged_scales
        return (*own, self.random.choice(super().layers()), self.residual_block)

    def project(self, tokens, width):
        return S.FullyConnected(tokens, num_hidden=width, flatten=False, no_bias=self.flip(0.3))

    def token_layers(self, image):
        """Dense layers along the channels or the last side, among work that may suit their rows."""
        rank, is_along_channels = 2 + self.rank, self.flip(0.7)
        order = (0, *range(2, rank), 1) if is_along_channels else tuple(range(rank))
        x = S.transpose(image.symbol, order)
        sizes = [(image.channels, *image.sides)[axis - 1] for axis in order[1:]]
        for _ in range(self.random.randint(1, 2)):
            y = self.project(S.tanh(self.project(self.token_work(x, sizes), 5)), sizes[-1])
            x = self.token_work(y, sizes) + x
        return image._replace(symbol=S.transpose(x, [order.index(axis) for axis in range(rank)]))

    def token_work(self, x, sizes):
        axes = self.random.sample(range(1, 1 + len(sizes)), self.random.randint(1, len(sizes)))
        shape = [1 if axis in axes else size for axis, size in enumerate(sizes, 1)]
        name = f"table{self.random.getrandbits(32)}"
        choices = (
            lambda: S.LayerNorm(x, eps=0.1, axis=self.random.choice((-1, -1, 1))),
            lambda: S.LeakyReLU(x, act_type="gelu"),
            lambda: S.Dropout(x, p=0.2, axes=axes if self.flip() else ()),
            lambda: S.broadcast_add(x, S.var(name, shape=(1, *shape))),
            lambda: S.broadcast_mul(x, S.tanh(S.mean(x, axes, keepdims=True))),
            lambda: S.softmax(x, axis=axes[0]),
            lambda: S.flip(x, axes[0]),
        )
        return self.random.choice(choices)()

    def heads(self, image):
        if prod(image.sides) > 100:
            return image
        count, width = self.random.randint(1, 3), self.random.randint(1, 4)
        tokens = S.swapaxes(S.reshape(image.symbol, (0, 0, -1)), 1, 2)
        joint = S.reshape(self.project(tokens, 3 * count * width), (0, 0, 3, count, width))
        queries, keys, values = S.split(S.transpose(joint, (0, 2, 3, 1, 4)), 3, 1, True)
        weights = S.softmax(S.batch_dot(queries / width, keys, transpose_b=True))
        weights = S.Dropout(weights, p=0.2) if self.flip(0.3) else weights
        merged = S.reshape(S.swapaxes(S.batch_dot(weights, values), 1, 2), (0, 0, -1))
        tokens = tokens + self.project(merged, image.channels)
        return image._replace(symbol=S.reshape(S.swapaxes(tokens, 1, 2), (0, 0, *image.sides)))

    def merged_scales(self, image):
        sides = tuple(side + self.random.randint(0, 3) for side in image.sides)
        parts = (
            S._internal._graphc_resize(
                self.activation(image).symbol * number, axes=self.spatial_axes, sizes=sides
            )
            for number in range(1, self.random.randint(2, 4))
        )
        filters = self.random.randint(1, image.channels)
        symbol = S.Convolution(S.Concat(*parts), kernel=(1,) * self.rank, num_filter=filters)
        return Image(symbol, filters, sides)
