"""Trains DenseNet-BC-40 on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

import argparse
import gzip
import zlib
from pathlib import Path

import numpy as np
from training import Images, accuracy, train

import graphc as mx


def read_idx(folder: Path, stem: str, rank: int) -> Images:
    """An IDX file of unsigned bytes, plain or gzipped."""
    path = folder / stem if (folder / stem).exists() else folder / f"{stem}.gz"
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if content[:4] != bytes([0, 0, 8, rank]):
            raise ValueError(f"it is not an IDX file of bytes with {rank} axes")
        shape = np.frombuffer(content, ">u4", count=rank, offset=4)
        return (
            np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape).astype(np.float32)
        )
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(f"Cannot read {path}: {error}") from None


def read_split(folder: Path, split: str) -> tuple[Images, Images]:
    images = read_idx(folder, f"{split}-images-idx3-ubyte", rank=3)
    labels = read_idx(folder, f"{split}-labels-idx1-ubyte", rank=1)
    if len(images) != len(labels):
        raise SystemExit(f"{folder} has {len(images)} {split} images but {len(labels)} labels")
    return images[:, None] / np.float32(127.5) - 1, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        type=Path,
        nargs="?",
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="holds the four IDX files (default: where Debian's dataset-fashion-mnist puts them)",
    )
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--bfloat16", action="store_true", help="train in mixed precision")
    options = parser.parse_args()
    if min(options.epochs, options.batch) < 1:
        parser.error("--epochs and --batch must be at least 1")

    training, test = read_split(options.folder, "train"), read_split(options.folder, "t10k")
    network = mx.zoo.densenet(40)
    module = train(network, *training, options.batch, options.epochs, bfloat16=options.bfloat16)
    print(f"Accuracy on {len(test[0])} test images: {accuracy(module, *test, options.batch):.1%}")


if __name__ == "__main__":
    main()
