"""Trains a 3-D U-Net, within a memory budget, to find balls and rods in noisy volumes.

Both are equally bright, so only their shape tells them apart.
"""

import argparse
import time

import numpy as np
from training import INITIALIZER, Images, recipe

import graphc as mx

CLASSES = ("background", "ball", "rod")
BATCH, TEST_VOLUMES = 2, 16


def draw_volumes(generator: np.random.Generator, count: int, side: int) -> tuple[Images, Images]:
    """The volumes, each with a ball and a rod, and the class of each voxel."""
    places = np.moveaxis(np.indices((side,) * 3), 0, -1) / side
    labels = np.zeros((count, side, side, side), np.float32)
    for label in labels:
        centre, point = generator.uniform(0.2, 0.8, (2, 3))
        direction = generator.normal(size=3)
        from_axis = np.cross(places - point, direction / np.linalg.norm(direction))
        label[np.linalg.norm(from_axis, axis=-1) < 0.08] = CLASSES.index("rod")
        is_in_ball = np.linalg.norm(places - centre, axis=-1) < generator.uniform(0.16, 0.24)
        label[is_in_ball] = CLASSES.index("ball")
    volumes = generator.normal(labels > 0, 0.4).astype(np.float32)
    return volumes[:, None], labels


def dice_score(predicted: Images, labels: Images) -> float:
    """The mean over the classes other than the background."""
    masks = [(predicted == kind, labels == kind) for kind in range(1, len(CLASSES))]
    return float(np.mean([2 * (p & t).sum() / (p.sum() + t.sum()) for p, t in masks]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="16MiB", help='a size, or "min"')
    parser.add_argument("--side", type=int, default=32, help="a multiple of 4")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    start, generator = time.perf_counter(), np.random.default_rng(0)
    mx.random.seed(0)

    unet = mx.zoo.unet(classes=len(CLASSES), widths=(8, 16, 32), spatial_dims=3, variant="nnunet")
    layers = unet.get_internals()
    scores, label = layers["scores_output"], layers["softmax_label"]
    dice = mx.zoo.dice_loss(scores, label, classes=len(CLASSES), include_background=False)
    network = mx.sym.Group([unet, dice])  # nnU-Net's loss: the cross-entropy plus the Dice loss

    test_volumes, test_labels = draw_volumes(generator, TEST_VOLUMES, arguments.side)
    test = mx.io.NDArrayIter(test_volumes, test_labels, BATCH)
    module = mx.mod.Module(network, memory_budget=arguments.budget)
    module.bind(test.provide_data, test.provide_label)
    print(f"Budget: {arguments.budget}")
    print(f"Plan: {module.memory_plan.total_bytes / 2**20:.1f} MiB", flush=True)

    module.init_params(INITIALIZER)
    module.init_optimizer(optimizer_params=recipe(rate=0.1, steps=arguments.steps))
    for _ in range(arguments.steps):
        volumes, labels = map(mx.nd.array, draw_volumes(generator, BATCH, arguments.side))
        module.forward_backward(mx.io.DataBatch([volumes], [labels]))
        module.update()

    probabilities, _ = module.predict(test)
    score = dice_score(probabilities.asnumpy().argmax(axis=1), test_labels)
    seconds = time.perf_counter() - start
    print(f"Dice score on {TEST_VOLUMES} new volumes: {score:.3f}, after {seconds:.0f} s")


if __name__ == "__main__":
    main()
