"""Grows networks with the layers that move elements along an axis, which tiles have to follow."""

from math import prod

from tests.compiler.random_graphs.growing import Grower, Image, S, Scale

_SIDES = ((3, 24), (1, 7)), ((1, 7), (3, 24)), ((2, 12),) * 2, ((2, 9), (1, 5), (1, 4)), ((2, 40),)
LONG = Scale((1, 2, 3, 4, 6, 17), 40, _SIDES, (2, 8), 1)
# Winograd's method, AMX and the stencils of CUDA need more channels and pixels than those.
BROAD = Scale((16, 32, 48, 64), 200, (((17, 45), (16, 33)), ((9, 14),) * 3), (2, 4), 3)


class ReshapingGrower(Grower):
    def layers(self):
        own = self.deconvolution, self.resize, self.pad, self.crop, self.reverse, self.regroup
        own += self.swap, self.stack, self.attention, self.group_norm, self.softmax, self.statistic
        return (*super().layers(), *own, self.pool, self.shared)

    def grows(self, image):
        return super().grows(image) and prod(image.sides) <= 3000

    def window(self, image, *, may_dilate):
        """Its padding may be wider than its kernel."""
        settings, sides = super().window(image, may_dilate=may_dilate)
        if may_dilate and self.flip(0.3):
            steps = zip(settings["pad"], settings["stride"], strict=True)
            settings["pad"] = tuple(pad + stride for pad, stride in steps)
            sides = tuple(side + 2 for side in sides)
        return settings, sides

    def measured(self, symbol):
        shapes = {name: (1, *x) for name, x in self.inputs.items()}
        (shape,) = symbol.infer_shape(
            **{name: x for name, x in shapes.items() if name in symbol.list_arguments()}
        )[1]
        return Image(symbol, shape[1], tuple(shape[2:]))

    def each_side(self, *choices):
        return tuple(self.random.choice(choices) for _ in range(self.rank))

    def pool(self, image):
        if self.flip():
            return super().pool(image)
        settings, _ = self.window(image, may_dilate=False)
        settings |= {"pooling_convention": "full", "count_include_pad": self.flip()}
        # A stride beyond the kernel could leave a window with nothing to average.
        settings["stride"] = tuple(map(min, settings["stride"], settings["kernel"]))
        settings["pad"] = tuple(x // 2 for x in settings["kernel"])
        kind = self.random.choice(("sum",) if self.is_smooth else ("max", "sum"))
        return self.measured(S.Pooling(image.symbol, pool_type=kind, **settings))

    def deconvolution(self, image):
        kernel, stride = self.each_side(1, 2, 3, 4), self.each_side(1, 2, 2, 3)
        groups = image.channels if self.flip(0.2) else 1
        symbol = S.Deconvolution(
            image.symbol,
            kernel=kernel,
            stride=stride,
            dilate=self.each_side(1, 1, 1, 2),
            pad=tuple(self.random.randint(0, (size - 1) // 2) for size in kernel),
            adj=tuple(self.random.randrange(step) for step in stride),
            num_filter=groups if groups > 1 else self.random.choice(self.scale.channels),
            num_group=groups,
            no_bias=self.flip(),
        )
        return self.measured(symbol)

    def resize(self, image):
        if self.rank > 1 and self.flip(0.3):
            return self.measured(S.UpSampling(image.symbol, scale=2, sample_type="nearest"))
        sizes = tuple(self.random.randint(1, 2 * side + 1) for side in image.sides)
        mode = self.random.choice(("nearest", "linear", "cubic"))
        resize = S._internal._graphc_resize
        return self.measured(resize(image.symbol, axes=self.spatial_axes, sizes=sizes, mode=mode))

    def pad(self, image):
        if self.rank == 1:
            return image
        widths = [self.random.randrange(min(side, 5)) for side in image.sides for _ in range(2)]
        mode = self.random.choice(("constant", "edge", "reflect"))
        return self.measured(S.Pad(image.symbol, mode, (0, 0, 0, 0, *widths), 0.5))

    def crop(self, image):
        parts, sides = zip(*map(self.elements, image.sides), strict=True)
        return Image(image.symbol[:, :, *parts], image.channels, sides)

    def reverse(self, image):
        flipped = S.flip(image.symbol, self.random.randrange(2 + self.rank))
        return image._replace(symbol=flipped * image.symbol if self.flip() else flipped)

    def regroup(self, image):
        sizes = [image.channels, *image.sides]
        self.random.shuffle(sizes)
        return self.measured(S.reshape(image.symbol, (0, *sizes)))

    def swap(self, image):
        axes = self.random.sample(range(1, 2 + self.rank), 2)
        return self.measured(S.swapaxes(image.symbol, *axes))

    def stack(self, image):
        parts = [image.symbol, self.activation(image).symbol, self.norm(image).symbol]
        parts = self.random.choices(parts, k=self.random.randint(2, 3))
        return self.measured(S.Concat(*parts, dim=self.random.choice(self.spatial_axes)))

    def attention(self, image):
        if prod(image.sides) > 300:
            return image
        queries, keys, values = (
            S.reshape(self.residual(image).symbol, (0, 0, -1)) for _ in range(3)
        )
        weights = S.softmax(S.batch_dot(queries, keys, transpose_a=True) / image.channels)
        weights = S.Dropout(weights, p=0.2) if self.flip(0.3) else weights
        mixed = S.batch_dot(values, weights, transpose_b=True)
        return image._replace(symbol=S.reshape(mixed, (0, 0, *image.sides)))

    def group_norm(self, image):
        groups = self.random.choice([n for n in (1, 2, 3) if image.channels % n == 0])
        return image._replace(symbol=S.GroupNorm(image.symbol, num_groups=groups, eps=0.1))

    def softmax(self, image):
        function = self.random.choice((S.softmax, S.log_softmax))
        return image._replace(
            symbol=function(image.symbol, axis=self.random.randrange(2 + self.rank))
        )

    def statistic(self, image):
        """Noise parts equal elements, since each of a tie would get the whole gradient."""
        axes = self.random.sample(range(2 + self.rank), self.random.randint(1, 1 + self.rank))
        if self.is_smooth or self.flip(0.3):
            summary = S.mean(image.symbol, axes, keepdims=True)
        else:
            noise = S.var(f"noise{len(self.images)}", shape=(1, image.channels, *image.sides))
            axes = [axis for axis in axes if axis] or [1]
            reduce = self.random.choice((S.max, S.min))
            summary = reduce(S.broadcast_add(image.symbol, noise), axes, keepdims=True)
        return image._replace(symbol=S.broadcast_sub(image.symbol, S.tanh(summary)))

    def shared(self, image):
        weight, symbol = S.var(f"shared{len(self.images)}_weight"), image.symbol
        for _ in range(2):
            symbol = S.tanh(
                S.Convolution(symbol, weight, num_filter=image.channels, **self.padded(3))
            )
        return image._replace(symbol=symbol)
