"""Grows a random network, one layer at a time, from any `random.Random`."""

from functools import partial
from typing import NamedTuple

import graphc as mx

S = mx.sym


class Scale(NamedTuple):
    channels: tuple[int, ...]
    most_channels: int
    sides: tuple[tuple[tuple[int, int], ...], ...]  # kinds of input, with a range for each side
    layers: tuple[int, int]  # the least and the most
    residual_blocks: int  # how many times as likely as most other layers


IMAGE, VOLUME = ((1, 11),) * 2, ((1, 6),) * 3
# From 256 pixels on, a convolution gathers the statistics of each sample.
WIDE_IMAGE, WIDE_VOLUME = ((16, 19),) * 2, ((4, 5), (8, 9), (8, 9))

# Its channels lie around the lane counts of every vector width.
SMALL = Scale(
    (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33),
    100,
    (IMAGE, IMAGE, IMAGE, VOLUME, VOLUME, WIDE_IMAGE, WIDE_VOLUME),
    (1, 10),
    1,
)
# For faults of the planner, which the sizes of tensors have no part in.
TINY = Scale((1, 2, 3, 5, 8), 40, (IMAGE, ((1, 3),) * 3), (1, 7), 1)
# Here Winograd's method pays, and the sums of a convolution are too long for one pass.
LARGE = Scale((96, 128, 200, 256), 400, (((7, 28),) * 2,), (6, 10), 25)


class Image(NamedTuple):
    symbol: S.Symbol
    channels: int
    sides: tuple[int, ...]


def silu(x):
    return x * S.sigmoid(x)


class Grower:
    """In float32, rounding could cross a kink, so `is_smooth` leaves out ReLU and maxima."""

    def __init__(self, random, *, is_smooth, scale=SMALL):
        self.random, self.is_smooth, self.scale = random, is_smooth, scale
        sides = tuple(random.randint(*span) for span in random.choice(scale.sides))
        self.rank, self.spatial_axes = len(sides), tuple(range(2, 2 + len(sides)))
        self.inputs = {
            name: (random.choice(scale.channels), *sides)
            for name in ["x", "y"][: random.randint(1, 2)]
        }
        self.summaries = []  # further outputs
        self.images = [Image(S.var(name), shape[0], sides) for name, shape in self.inputs.items()]

    def layers(self):
        layers = (self.convolution, self.concat, self.dense_layer) * 2 + (self.norm, self.pool)
        layers += self.activation, self.slice, self.assign, self.residual, self.dropout, self.gate
        layers += self.multiply_add, self.skip
        return layers + (self.residual_block,) * self.scale.residual_blocks

    def grows(self, image):
        return image.channels <= self.scale.most_channels

    def network(self):
        """The outputs, which are plain or losses, and the shapes of its inputs less the batch."""
        for _ in range(self.random.randint(*self.scale.layers)):
            image = self.random.choice(self.layers())(self.pick())
            if self.grows(image):
                self.images.append(image)
        ends = [self.images[-1], *(self.pick() for _ in range(self.random.randint(0, 2)))]
        symbol = S.Group([*map(self.head, ends), *self.summaries])
        return symbol, {k: x for k, x in self.inputs.items() if k in symbol.list_arguments()}

    def flip(self, chance=0.5):
        return self.random.random() > 1 - chance

    def pick(self, sides=None):
        """Mostly the latest, so that networks are deep as well as branched."""
        fitting = [image for image in self.images if sides in (None, image.sides)]
        return self.random.choice(fitting) if self.flip(0.4) else fitting[-1]

    def head(self, image):
        output = image.symbol
        if self.flip(0.3):
            output = S.FullyConnected(output, num_hidden=self.random.choice(self.scale.channels))
        return S.MakeLoss(S.square(output)) if self.flip(0.3) else output

    def window(self, image, *, may_dilate):
        """Its settings, and the sides that it gives."""
        settings, sides = [], []
        for side in image.sides:
            kernel, stride = self.random.choice((1, 3, 3, 2, 5)), self.random.choice((1, 1, 2, 3))
            dilate = 1 + (may_dilate and self.flip(0.15))
            reach = (kernel - 1) * dilate + 1
            pad = max(self.random.choice((reach // 2, 0)), (reach - side + 1) // 2)
            settings.append((kernel, stride, pad, dilate))
            sides.append((side + 2 * pad - reach) // stride + 1)
        names = ("kernel", "stride", "pad", "dilate")[: 3 + may_dilate]
        return dict(zip(names, zip(*settings, strict=True), strict=False)), tuple(sides)

    def padded(self, kernel):
        return {"kernel": (kernel,) * self.rank, "pad": (kernel // 2,) * self.rank}

    def convolution(self, image, kernel=None):
        settings, sides = self.window(image, may_dilate=True)
        if kernel := kernel or self.random.choice((None, 1, 3)):
            settings, sides = self.padded(kernel), image.sides
        groups, filters = 1, self.random.choice(self.scale.channels)
        if self.flip(0.25):
            groups = self.random.choice(
                [n for n in (image.channels, 2, 3) if image.channels % n == 0]
            )
            filters = groups * self.random.choice((1, 1, 2, 3))
        symbol = S.Convolution(
            image.symbol, num_filter=filters, num_group=groups, no_bias=self.flip(), **settings
        )
        return Image(symbol, filters, sides)

    def norm(self, image, per_sample=0.3):
        # A large eps keeps a channel of few elements from magnifying the rounding of float32.
        options = {"eps": self.random.choice((0.1, 0.3) if self.is_smooth else (1e-3, 0.1))}
        if self.flip(per_sample):
            norms = S.InstanceNorm, S.InstanceNorm, S.LayerNorm, partial(S.LayerNorm, axis=1)
            symbol = self.random.choice(norms)(image.symbol, **options)
        else:
            options |= {"fix_gamma": self.flip(0.2), "use_global_stats": self.flip(0.1)}
            symbol = S.BatchNorm(image.symbol, **options)
        return image._replace(symbol=symbol)

    def activation(self, image):
        functions = [S.tanh, S.sigmoid, partial(S.LeakyReLU, act_type="gelu"), silu]
        if not self.is_smooth:
            functions += [S.relu, S.relu, S.LeakyReLU] * 2 + [
                partial(S.LeakyReLU, act_type="prelu")
            ]
        return image._replace(symbol=self.random.choice(functions)(image.symbol))

    def pool(self, image):
        kinds = ("avg", "sum") if self.is_smooth else ("max", "avg")
        settings, sides = self.window(image, may_dilate=False)
        if self.flip(0.1):
            settings, sides = {"global_pool": True}, (1,) * self.rank
        symbol = S.Pooling(image.symbol, pool_type=self.random.choice(kinds), **settings)
        return Image(symbol, image.channels, sides)

    def concat(self, image):
        """Its parts may repeat, or be concats or parts of others."""
        parts = [self.pick(image.sides) for _ in range(self.random.randint(1, 3))]
        parts.insert(self.random.randint(0, len(parts)), image)
        if self.flip(0.15):
            alike = [part.symbol for part in parts if part.channels == image.channels][:2]
            sides = image.sides[0] * len(alike), *image.sides[1:]
            return Image(S.Concat(*alike, dim=2), image.channels, sides)
        symbol = S.Concat(*(part.symbol for part in parts))
        return Image(symbol, sum(part.channels for part in parts), image.sides)

    def dense_layer(self, image):
        new = image
        for kernel in (1, 3)[self.flip() :]:
            new = self.convolution(self.activation(self.norm(new)), kernel)
        self.images += [new] * (new.channels <= self.scale.most_channels)
        return Image(S.Concat(image.symbol, new.symbol), image.channels + new.channels, image.sides)

    def skip(self, image):
        """A level of a U-Net. An activated tensor is downsampled, and joins the result again."""

        def activated(image):
            return self.activation(self.norm(image, per_sample=0.6))

        skipped = activated(self.convolution(image, 3) if self.flip(0.8) else image)
        strides = tuple(self.random.choice((2, 2, 2, 1)) for _ in image.sides)
        axes = list(zip(image.sides, strides, strict=True))
        # An odd side takes a padded window, so that going down and up again gives the same side.
        kernel = tuple(3 if side % stride else stride for side, stride in axes)
        window = {"kernel": kernel, "stride": strides, "pad": tuple(size // 3 for size in kernel)}
        channels = self.random.choice(self.scale.channels)
        if self.flip():
            down = S.Convolution(
                skipped.symbol, num_filter=channels, **self.padded(3), stride=strides
            )
        else:
            kind, channels = "avg" if self.is_smooth else "max", skipped.channels
            down = S.Pooling(skipped.symbol, pool_type=kind, **window)
        lower = activated(Image(down, channels, tuple(-(-side // stride) for side, stride in axes)))
        self.images += [skipped, lower]

        channels = self.random.choice(self.scale.channels)
        up = S.Deconvolution(lower.symbol, num_filter=channels, no_bias=self.flip(), **window)
        joined = S.Concat(*self.random.sample([up, skipped.symbol], 2))
        return self.convolution(
            Image(joined, channels + skipped.channels, image.sides), self.random.choice((3, 3, 1))
        )

    def elements(self, size, count=None):
        """A slice of an axis, and its length."""
        count = count or self.random.randint(1, size)
        step = 2 if 2 * count - 1 <= size and self.flip(0.15) else 1
        start = self.random.randint(0, size - (count - 1) * step - 1)
        stop = start + (count - 1) * step + 1
        if self.flip(0.1):
            return slice(stop - 1, start - 1 if start else None, -step), count
        return slice(start, stop, step), count

    def slice(self, image):
        channels, count = self.elements(image.channels)
        if self.flip(0.25):
            parts, sides = zip(*map(self.elements, image.sides), strict=True)
            return Image(image.symbol[:, channels, *parts], count, sides)
        return Image(image.symbol[:, channels], count, image.sides)

    def assign(self, image):
        value, target = self.pick(image.sides), S.Group([image.symbol])
        if self.flip(0.2):
            target[:, self.elements(image.channels)[0], self.elements(image.sides[0])[0]] = 0.5
        else:
            count = self.random.randint(1, min(image.channels, value.channels))
            source = value.symbol[:, self.elements(value.channels, count)[0]]
            target[:, self.elements(image.channels, count)[0]] = source
        return image._replace(symbol=target)

    def residual(self, image):
        other = self.pick(image.sides)
        if other.channels != image.channels:
            symbol = S.Convolution(other.symbol, **self.padded(1), num_filter=image.channels)
            other = other._replace(symbol=symbol)
        combine = self.random.choice((S.elemwise_add, S.elemwise_add, S.elemwise_mul))
        return image._replace(symbol=combine(image.symbol, other.symbol))

    def residual_block(self, image):
        """Its convolution stores its own result and a sum, where a recomputation stores one."""
        source = self.activation(image).symbol
        own = S.Convolution(source, **self.padded(3), num_filter=image.channels)
        self.summaries.append(S.sum(S.square(own), axis=self.spatial_axes))
        return image._replace(symbol=image.symbol + own)

    def multiply_add(self, image):
        """Later layers may read the product too, so it is in some kernels of the sum only."""
        product = image._replace(symbol=image.symbol * 0.7)
        self.images.append(product)
        return image._replace(symbol=product.symbol + 0.3)

    def dropout(self, image):
        axes = self.spatial_axes if self.flip(0.2) else ()
        return image._replace(symbol=S.Dropout(image.symbol, p=0.3, axes=axes))

    def gate(self, image):
        if self.is_smooth or self.flip():
            summary = S.mean(
                image.symbol, self.random.choice((self.spatial_axes, 1, 0)), keepdims=True
            )
        else:
            # Offsets part equal channels. Each of a tie would get the whole gradient, as in MXNet.
            offsets = S.var(
                f"offsets{len(self.images)}", shape=(1, image.channels, *[1] * self.rank)
            )
            summary = S.max(S.broadcast_add(image.symbol, offsets), 1, keepdims=True)
        return image._replace(symbol=S.broadcast_mul(image.symbol, S.sigmoid(summary)))
