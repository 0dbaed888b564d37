"""Trains a U-Net on whole slides that are several times too large for its memory budget.

The step runs in tiles, so there are no patches to cut and no seams, and batch norm sees the whole
slide. The task is to tell rings from filled discs, which are equally bright.
"""

import argparse
import time

import numpy as np
from training import INITIALIZER, Images, recipe

import graphc as mx

CLASSES = ("background", "disc", "ring")
SPACING = 16  # each square of this side holds one cell


def draw_slide(generator: np.random.Generator, side: int) -> tuple[Images, Images]:
    """A batch of one slide, and the class of each pixel."""
    count = side // SPACING
    centres = generator.uniform(6, SPACING - 6, (2, count, 1, count, 1))
    radii = generator.uniform(4, 6, (count, 1, count, 1))
    kinds = generator.integers(len(CLASSES), size=(count, 1, count, 1))
    rows, columns = np.ogrid[:SPACING, :SPACING]
    distances = np.hypot(rows[:, None] - centres[0], columns - centres[1])
    is_hole = (kinds == CLASSES.index("ring")) & (distances < radii - 2)
    labels = (kinds * (distances < radii) * ~is_hole).reshape(1, side, side).astype(np.float32)
    return generator.normal(labels > 0, 0.3).astype(np.float32)[:, None], labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="144MiB", help='a size, or "min"')
    parser.add_argument("--side", type=int, default=1024, help=f"a multiple of {SPACING}")
    parser.add_argument("--steps", type=int, default=60)
    arguments = parser.parse_args()
    start, generator = time.perf_counter(), np.random.default_rng(0)
    mx.random.seed(0)

    unet = mx.zoo.unet(classes=len(CLASSES), widths=(16, 32, 64))
    test = mx.io.NDArrayIter(*draw_slide(generator, arguments.side))
    shape = 1, 1, arguments.side, arguments.side
    whole = unet.plan(memory_budget="min", optimizations=mx.Optimizations(tile=False), data=shape)
    print(f"With no budget: {unet.plan(data=shape).total_bytes / 2**20:.1f} MiB")
    print(f"The least without tiles: {whole.total_bytes / 2**20:.1f} MiB")

    module = mx.mod.Module(unet, memory_budget=arguments.budget)
    module.bind(test.provide_data, test.provide_label)
    print(f"Under the budget: {module.memory_plan.total_bytes / 2**20:.1f} MiB", flush=True)

    module.init_params(INITIALIZER)
    module.init_optimizer(optimizer_params=recipe(rate=0.1, steps=arguments.steps))
    for _ in range(arguments.steps):
        slide, labels = map(mx.nd.array, draw_slide(generator, arguments.side))
        module.forward_backward(mx.io.DataBatch([slide], [labels]))
        module.update()

    ((_, accuracy),) = module.score(test, "accuracy")
    seconds = time.perf_counter() - start
    print(f"Accuracy on the pixels of a new slide: {accuracy:.1%}, after {seconds:.0f} s")


if __name__ == "__main__":
    main()
