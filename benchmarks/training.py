"""Times a Module's passes and updates, alone or under mpiexec, and prints a line of JSON."""

import argparse
import json
import time
from statistics import median

import graphc as mx
from benchmarks.networks import NETWORKS
from benchmarks.steps import network_batch

_STEPS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--optimizer", default="sgd")
    parser.add_argument("--kvstore", default="local")
    arguments = parser.parse_args()
    network, store = NETWORKS[arguments.network], mx.kv.create(arguments.kvstore)
    data, labels = map(mx.nd.array, network_batch(network))
    module = mx.mod.Module(network.symbol())
    module.bind([("data", data.shape)], [("softmax_label", labels.shape)])
    module.init_params(mx.init.Xavier())
    momentum = {"momentum": 0.9} if arguments.optimizer in ("sgd", "nag") else {}
    module.init_optimizer(store, arguments.optimizer, {"wd": 1e-4, **momentum})

    times = []
    for _ in range(1 + _STEPS):
        start = time.perf_counter()
        module.forward_backward(mx.io.DataBatch([data], [labels]))
        middle = time.perf_counter()
        module.update()
        end = time.perf_counter()
        times.append((middle - start, end - middle, end - start))
    medians = map(median, zip(*times[1:], strict=True))  # the first step compiles
    if store.rank == 0:
        print(json.dumps(dict(zip(("passes_s", "update_s", "step_s"), medians, strict=True))))


if __name__ == "__main__":
    main()
