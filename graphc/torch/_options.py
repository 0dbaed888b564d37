"""What users may give as `options`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from graphc._compiler.budget import Limit, checked_budget
from graphc._compiler.options import Optimizations

_SWITCHES = [field.name for field in fields(Optimizations)]


class Options(NamedTuple):
    limit: Limit
    switches: Mapping[str, bool]  # those that were given, since others follow PyTorch's settings


def checked_options(options: Mapping[str, Any]) -> Options:
    switches = dict(options)
    limit = checked_budget(switches.pop("memory_budget", None))
    for name, setting in switches.items():
        if name not in _SWITCHES:
            known = ", ".join(["memory_budget", *_SWITCHES])
            raise ValueError(f"graphc has no option {name!r}. Its options are {known}.")
        if not isinstance(setting, bool):
            raise TypeError(f"graphc's option {name!r} must be True or False, not {setting!r}")
    return Options(limit, switches)
