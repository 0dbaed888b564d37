"""Fuzzes one reader with atheris: `python -m tests.files.fuzzing symbol -max_total_time=600`.

Further words go to libFuzzer. An input that takes 10 s or 2 GiB counts as a fault.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["graphc"]):
    from tests.files.fuzzing import readers


def mutate(content, max_bytes, seed):
    random = Random(seed)
    if random.random() < 0.7:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # it is no symbol file
            return readers.with_other_attribute(content, random)[:max_bytes]
    return atheris.Mutate(content, max_bytes)


name, *options = sys.argv[1:]
read, seeds = readers.READERS[name]
with tempfile.TemporaryDirectory() as corpus:
    for number, content in enumerate(seeds()):
        Path(corpus, str(number)).write_bytes(content)
    limits = "-timeout=10", "-rss_limit_mb=2048", "-max_len=8192"
    atheris.Setup([sys.argv[0], corpus, *limits, *options], read, custom_mutator=mutate)
    atheris.Fuzz()
