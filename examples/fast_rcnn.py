"""Trains a small Fast R-CNN (Girshick, 2015) to classify and tighten boxes on drawings of shapes.

The number of images and the number of boxes both change from step to step.
"""

import numpy as np
from tqdm import trange
from training import Images, Momentum, initialize

import graphc as mx

SIDE, STEPS = 48, 500
SHAPES = ("background", "square", "disc", "cross")
INPUTS = ("data", "rois", "softmax_label", "box_targets", "box_mask")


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
    # A box has four targets for every class. Those of its own count, unless that is the background.
    mask = np.diag(np.arange(len(SHAPES)) > 0)[np.array(labels)].repeat(4, axis=1)
    arrays = images, rois, labels, np.tile(offsets, len(SHAPES)), mask
    return {name: np.array(each, np.float32) for name, each in zip(INPUTS, arrays, strict=True)}


def main() -> None:
    generator = np.random.default_rng(0)
    mx.random.seed(0)
    network = mx.zoo.fast_rcnn(classes=len(SHAPES), widths=(8, 16), hidden=256)
    requests = {name: "write" for name in network.list_arguments() if name not in INPUTS}
    executor = network.simple_bind(mx.cpu(), requests, data=(8, 1, SIDE, SIDE), rois=(40, 5))
    initialize(executor)
    optimizer = Momentum(executor, rate=0.01, steps=STEPS)
    for _ in trange(STEPS, desc="Training", unit="batch"):
        batch = draw_batch(generator, int(generator.integers(4, 9)))
        executor.forward(True, **batch)
        executor.backward()
        optimizer.update(len(batch["rois"]))

    test = draw_batch(generator, 100)
    labels = test.pop("softmax_label")  # prediction needs none
    classes, corrections, _ = (output.asnumpy() for output in executor.forward(False, **test))
    print(f"Accuracy on {len(labels)} new boxes: {np.mean(classes.argmax(axis=1) == labels):.1%}")
    targets, counted = test["box_targets"], test["box_mask"] > 0
    before, after = (np.sqrt(np.mean(x[counted] ** 2)) for x in (targets, targets - corrections))
    print(f"Error of the corners, in radii: {before:.3f} as proposed, {after:.3f} as corrected")


if __name__ == "__main__":
    main()
