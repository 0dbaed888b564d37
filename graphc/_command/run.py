"""Run a Python script, with `import mxnet` giving it graphc."""

import argparse
import os
import sys
from pathlib import Path

from graphc._command.errors import CommandError
from graphc._frontend.settings import BFLOAT16_VARIABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module")
    parser.add_argument(
        "--bfloat16",
        action="store_true",
        help="use mixed precision for each network that is bound without `optimizations`",
    )
    parser.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT [ARGUMENT ...]",
        help="as you would give them to python",
    )


def run(arguments: argparse.Namespace) -> None:
    """Becomes a plain interpreter, so that the script and its workers notice nothing else."""
    if not arguments.words:
        raise CommandError("name a script to run")
    paths = [str(Path(__file__).with_name("shim")), os.environ.get("PYTHONPATH")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if arguments.bfloat16:
        variables[BFLOAT16_VARIABLE] = "1"
    command = [sys.executable, *["-m"] * arguments.is_module, *arguments.words]
    os.execve(sys.executable, command, variables)
