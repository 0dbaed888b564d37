"""Concat takes any channel counts in any order: here 32 channels and 1, and a tiled image."""

import numpy as np

import graphc as mx

image = mx.sym.Variable("image")
features = mx.sym.Convolution(image, kernel=(3, 3), pad=(1, 1), num_filter=32, no_bias=True)
for parts in (features, image), (image, features), (features, mx.sym.tile(image, (1, 7, 1, 1))):
    executor = mx.sym.concat(*parts, dim=1).simple_bind(mx.cpu(), "null", image=(1, 1, 512, 512))
    (output,) = executor.forward(image=np.ones((1, 1, 512, 512)))
    # The weights are zero, so only the image's channels are lit.
    lit = np.flatnonzero(output.asnumpy()[0, :, 0, 0])
    print(f"{output.shape}: the image is in channels {lit.tolist()}")
