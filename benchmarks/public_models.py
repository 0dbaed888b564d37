"""Models of timm, MONAI and transformers under torch.compile, beside eager PyTorch.

They have random weights, so nothing is downloaded. As a program it measures one, and prints JSON.
"""

import argparse
import importlib
import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from benchmarks.processes import figures_with_default_allocator
from benchmarks.tables import Row, mebibytes

_TURNS = 9
_VOCABULARY = 4096
_IMAGES, _VOLUMES, _TOKENS = (8, 3, 128, 128), (2, 1, 32, 32, 32), (4, 256)


class _Case(NamedTuple):
    build: Callable[[], Any]
    shape: tuple[int, ...]


def _timm(name: str, shape: tuple[int, ...] = _IMAGES, **settings: Any) -> _Case:
    def build() -> Any:
        return importlib.import_module("timm").create_model(name, num_classes=10, **settings)

    return _Case(build, shape)


def _monai(name: str, shape: tuple[int, ...], classes: int = 3, **settings: Any) -> _Case:
    def build() -> Any:
        kind = getattr(importlib.import_module("monai.networks.nets"), name)
        sizes = {"spatial_dims": len(shape) - 2, "in_channels": shape[1], "out_channels": classes}
        return kind(**sizes, **settings)

    return _Case(build, shape)


def _transformers(name: str, shape: tuple[int, ...], **settings: Any) -> _Case:
    def build() -> Any:
        kind = getattr(importlib.import_module("transformers"), name)
        return kind(kind.config_class(**settings)).train()

    return _Case(build, shape)


_unet = partial(_monai, "UNet", channels=(16, 32, 64, 128), strides=(2, 2, 2), num_res_units=2)
_text = partial(
    _transformers,
    shape=_TOKENS,
    vocab_size=_VOCABULARY,
    hidden_size=256,
    num_hidden_layers=4,
    num_attention_heads=4,
)
_CASES = {
    "DenseNet-121": _timm("densenet121"),
    "ResNet-50": _timm("resnet50"),
    "ResNeXt-50": _timm("resnext50_32x4d"),
    "EfficientNet-B0": _timm("efficientnet_b0", drop_rate=0.2, drop_path_rate=0.2),
    "ConvNeXt-T": _timm("convnext_tiny", drop_path_rate=0.1),
    "HRNet-W18-small": _timm("hrnet_w18_small"),
    "Inception v3": _timm("inception_v3", (8, 3, 139, 139)),
    "ViT-Ti": _timm("vit_tiny_patch16_224", (8, 3, 224, 224)),
    "Swin-T": _timm("swin_tiny_patch4_window7_224", (2, 3, 224, 224)),
    "U-Net": _unet((8, 1, 256, 256)),
    "DynUNet": _monai(
        "DynUNet",
        (4, 1, 128, 128),
        kernel_size=[3] * 4,
        strides=[1, 2, 2, 2],
        upsample_kernel_size=[2] * 3,
    ),
    "U-Net++": _monai("BasicUNetPlusPlus", (2, 1, 128, 128)),
    "3-D U-Net": _unet((2, 1, 64, 64, 64)),
    "3-D SegResNet": _monai("SegResNet", _VOLUMES, dropout_prob=0.2),
    "3-D DenseNet-121": _monai("DenseNet121", _VOLUMES, classes=2),
    "UNETR": _monai("UNETR", _VOLUMES, img_size=32, hidden_size=192, mlp_dim=768),
    "BERT, 4 layers": _text("BertForSequenceClassification", intermediate_size=1024),
    "GPT-2, 4 layers": _text("GPT2LMHeadModel", use_cache=False, bos_token_id=0, eos_token_id=0),
    "SegFormer-B0": _transformers(
        "SegformerForSemanticSegmentation", (2, 3, 256, 256), num_labels=3
    ),
}


def public_models(networks: Sequence[str]) -> Iterator[Row]:
    yield "Model", "Input", "`total_bytes`", "Eager's peak", "Ratio", "Step", "Speed over eager's"
    ratios, speeds = [], []
    for name, case in _CASES.items():
        own = figures_with_default_allocator(__name__, name)
        ratios.append(own["total_bytes"] / own["eager_bytes"])
        speeds.append(own["speed"])
        yield (
            *(name, " x ".join(map(str, case.shape))),
            *(mebibytes(own["total_bytes"]), mebibytes(own["eager_bytes"]), f"{ratios[-1]:.2f}"),
            *(f"{own['step_s']:.2f} s", f"{speeds[-1]:.2f}"),
        )
    ratio, speed = map(statistics.median, (ratios, speeds))
    yield "Median", "", "", "", f"{ratio:.2f}", "", f"{speed:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=_CASES)
    case = _CASES[parser.parse_args().case]
    torch, plans = importlib.import_module("torch"), importlib.import_module("graphc.torch").plans
    model = case.build()
    x = torch.randint(1, _VOCABULARY, _TOKENS) if case.shape == _TOKENS else torch.randn(case.shape)

    def step_seconds(run: Callable[[Any], Any]) -> float:
        start = time.perf_counter()
        model.zero_grad()
        result = run(x)
        (result if torch.is_tensor(result) else result[0]).square().mean().backward()
        return time.perf_counter() - start

    compiled = torch.compile(model, backend="graphc")
    step_seconds(compiled)
    model.zero_grad()
    with torch.profiler.profile(profile_memory=True) as profile:
        step_seconds(model)
    events = (x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]")
    changes = (size for _, size in sorted((x.start_ns(), x.nbytes()) for x in events))
    turns = [(step_seconds(model), step_seconds(compiled)) for _ in range(_TURNS)]
    figures = {
        "total_bytes": sum(plan.total_bytes for plan in plans()),
        "eager_bytes": max(accumulate(changes)) + sum(y.nbytes for y in (x, *model.parameters())),
        "step_s": statistics.median(own for _, own in turns),
        "speed": statistics.median(eager / own for eager, own in turns),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
