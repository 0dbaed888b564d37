"""Trains a small Fast R-CNN (Girshick, 2015) to classify and tighten boxes on drawings of shapes.

The number of images and the number of boxes both change from step to step.
"""

import numpy as np
from tqdm import trange
from training import Images, Momentum, initialize

import graphc as mx

SIDE, STEPS = 48, 500
SHAPES = ("background", "square", "disc", "cross")
INPUTS = ("data", "rois", "label", "offsets", "is_object")


def fast_rcnn() -> mx.sym.Symbol:
    data, rois, label, offsets, is_object = map(mx.sym.Variable, INPUTS)
    x = data
    for filters, stride in (16, 1), (32, 2), (32, 1):
        x = mx.sym.Convolution(
            x, kernel=(3, 3), pad=(1, 1), stride=(stride, stride), num_filter=filters
        )
        x = mx.sym.relu(mx.sym.BatchNorm(x, fix_gamma=False))
    pooled = mx.sym.ROIPooling(x, rois, pooled_size=(4, 4), spatial_scale=1 / 2)
    hidden = mx.sym.relu(mx.sym.BatchNorm(mx.sym.FullyConnected(pooled, num_hidden=64)))
    scores = mx.sym.FullyConnected(hidden, num_hidden=len(SHAPES))
    predicted = mx.sym.FullyConnected(hidden, num_hidden=4)
    # Both losses sum over boxes, and "batch" divides by those rows, not by the images.
    classes = mx.sym.SoftmaxOutput(scores, label, normalization="batch")
    misses = mx.sym.square(predicted - offsets) * mx.sym.tile(is_object, (1, 4))
    return mx.sym.Group([classes, mx.sym.MakeLoss(misses, grad_scale=0.5, normalization="batch")])


def draw_batch(generator: np.random.Generator, count: int) -> dict[str, Images]:
    """Noisy images with a shape in one corner, and loose boxes around it and the empty corners."""
    images = generator.normal(0, 0.2, (count, 1, SIDE, SIDE))
    rois, labels, offsets = [], [], []
    rows, columns = np.indices((SIDE, SIDE))
    for number, image in enumerate(images):
        centres = generator.permutation([(12, 12), (12, 36), (36, 12), (36, 36)])
        kind, radius = generator.integers(1, len(SHAPES)), generator.integers(6, 10)
        across, down = abs(columns - centres[0, 0]), abs(rows - centres[0, 1])
        inside = np.maximum(across, down) <= radius
        image[0] += (
            inside,
            np.hypot(across, down) <= radius,
            inside & (np.minimum(across, down) < 2),
        )[kind - 1]
        for corner in [0] * generator.integers(1, 4) + [1] * generator.integers(0, 3):
            slack = generator.integers(0, 4, 4) * [-1, -1, 1, 1]
            rois.append(
                [number, *(np.r_[centres[corner] - radius, centres[corner] + radius] + slack)]
            )
            labels.append(0 if corner else kind)
            offsets.append(-slack / radius)
    arrays = images, rois, labels, offsets, np.array(labels)[:, None] > 0
    return {name: np.array(each, np.float32) for name, each in zip(INPUTS, arrays, strict=True)}


def main() -> None:
    generator, network = np.random.default_rng(0), fast_rcnn()
    mx.random.seed(0)
    requests = {name: "write" for name in network.list_arguments() if name not in INPUTS}
    executor = network.simple_bind(
        mx.cpu(), requests, data=(8, 1, SIDE, SIDE), rois=(40, 5), is_object=(40, 1)
    )
    initialize(executor)
    optimizer = Momentum(executor, rate=0.01, steps=STEPS)
    for _ in trange(STEPS, desc="Training", unit="batch"):
        executor.forward(True, **draw_batch(generator, int(generator.integers(4, 9))))
        executor.backward()
        optimizer.update()

    test = draw_batch(generator, 100)
    labels = test.pop("label")  # prediction needs none
    classes, misses = (output.asnumpy() for output in executor.forward(False, **test))
    print(f"Accuracy on {len(labels)} new boxes: {np.mean(classes.argmax(axis=1) == labels):.1%}")
    before, after = (np.sqrt(x[labels > 0].mean()) for x in (test["offsets"] ** 2, misses))
    print(f"Error of the corners, in radii: {before:.3f} as proposed, {after:.3f} as corrected")


if __name__ == "__main__":
    main()
