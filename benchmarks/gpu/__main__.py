"""Checks graphc on the first GPU, beside PyTorch. It installs nothing and needs no network."""

import argparse
import signal
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.gpu import census, correctness, kernels, speed
from benchmarks.gpu.stage import Stage
from benchmarks.gpu.workloads import FULL, TINY

STAGES = {"check": correctness.run, "speed": speed.run, "kernels": kernels.run}


def main() -> int:
    if sys.argv[1:2] == ["census"]:
        return census.main(sys.argv[2:])
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        epilog="With no card, `python -m benchmarks.gpu census` counts and models a step.",
    )
    parser.add_argument(
        "stage",
        nargs="?",
        choices=STAGES,
        help="check: tests, whole networks and compute-sanitizer; speed: training steps; "
        "kernels: each convolution. Without one, all three run.",
    )
    parser.add_argument("--output", type=Path, default=Path("build/gpu"), help="for the results")
    parser.add_argument("--minutes", type=float, default=8, help="after which a stage stops")
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny sizes, on the emulator and the CPU"
    )
    parser.add_argument("--precision", nargs="+", choices=FULL.precisions, help="to time")
    parser.add_argument("--engine", nargs="+", choices=FULL.engines, help="to time")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that jobs are stopped too
    arguments.output.mkdir(parents=True, exist_ok=True)
    workload = TINY if arguments.rehearse else FULL
    workload = replace(
        workload,
        precisions=tuple(arguments.precision or workload.precisions),
        engines=tuple(arguments.engine or workload.engines),
    )

    stages = []
    for name in [arguments.stage] if arguments.stage else STAGES:
        stages.append(stage := Stage(name, arguments.output, 60 * arguments.minutes, workload))
        try:
            if stage.find_card():
                STAGES[name](stage)
        except KeyboardInterrupt:
            stage.fail("interrupted")
            break
    for stage in stages:
        stage.summarize()
    return int(any(stage.failures for stage in stages))


if __name__ == "__main__":
    sys.exit(main())
