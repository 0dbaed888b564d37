"""The tables for PyTorch's users: graphc as a back end, beside PyTorch's own ways."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks.processes import measure, take_turns
from benchmarks.tables import Row, mebibytes

_BUDGETS = {"resnet-50": "600MiB"}


def _peak(*arguments: str) -> str:
    return mebibytes(measure("peak_mib", *arguments) * 2**20)


def compiled(networks: Sequence[str]) -> Iterator[Row]:
    yield (
        "Network",
        "Budget",
        "Process peak",
        "Eager's peak",
        "Step",
        "Speed over eager's",
        "Time over Symbol's",
        "First step",
    )
    for name in networks or ("densenet-bc-100", "densenet-121", "resnet-50"):
        budget = ("--budget", _BUDGETS[name]) if name in _BUDGETS else ()
        own, eager = ("torch+graphc", name, "train", *budget), ("torch+nhwc", name, "train")
        with tempfile.TemporaryDirectory() as folder:
            first_s = measure("first_s", *own, variables={"GRAPHC_CACHE_DIR": folder})
        contenders = own, eager, ("graphc", name, "train", *budget)
        ours, theirs, symbol = take_turns(*(partial(measure, "step_s", *x) for x in contenders))
        times = f"{ours.seconds:.2f} s", f"{theirs.ratio:.2f}", f"{1 / symbol.ratio:.2f}"
        yield name, _BUDGETS.get(name, ""), _peak(*own), _peak(*eager), *times, f"{first_s:.0f} s"


def remedies(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "Method", "Process peak", "Step", "Speed over eager's"
    methods = {
        "eager": ["torch+nhwc"],
        "`torch.utils.checkpoint`": ["torch+nhwc+checkpoint"],
        "Inductor": ["torch+nhwc+compile"],
        "Inductor, `activation_memory_budget=0.25`": ["torch+nhwc+compile", "--budget", "0.25"],
        "graphc": ["torch+graphc"],
        'graphc, `memory_budget="min"`, `tile=False`': ["torch+graphc+whole", "--budget", "min"],
    }
    for name in networks or ["densenet-bc-40"]:
        contenders = [(engine, name, "train", *rest) for engine, *rest in methods.values()]
        # The times come first, since they warm the compilers' caches.
        results = take_turns(*(partial(measure, "step_s", *x) for x in contenders))
        for method, arguments, result in zip(methods, contenders, results, strict=True):
            times = f"{result.seconds:.2f} s", f"{1 / result.ratio:.2f}"
            yield name, method, _peak(*arguments), *times
