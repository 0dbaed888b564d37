"""The stand-in for CuPy offers what CuPy does, and keeps out of its way."""

import inspect
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests import ROOT
from tests.backends.cuda import fake_cupy

pytestmark = pytest.mark.cuda


def public_members(fake, path=""):
    """The dotted names of all that the fake offers in CuPy's place."""
    for name, member in vars(fake).items():
        is_special = name in ("__init__", "__call__", "__dlpack__", "__dlpack_device__")
        is_own = getattr(member, "__module__", fake_cupy.__name__) == fake_cupy.__name__
        if (name[0] != "_" or is_special) and is_own and not inspect.ismodule(member):
            yield path + name, member
            if isinstance(member, type | SimpleNamespace):
                yield from public_members(member, f"{path}{name}.")


def real_parameters(owner, name):
    """Cython gives some signatures only in the first line of a docstring."""
    member = owner if name == "__init__" else getattr(owner, name)
    try:
        return list(inspect.signature(member).parameters)
    except ValueError:
        (listed,) = re.findall(r"^[\w.]+\((.*?)\)(?: ->.*)?$", member.__doc__.splitlines()[0])
        return [part.split("=")[0].split()[-1] for part in listed.split(",") if part.strip()]


def test_the_fake_offers_only_what_cupy_does(real_cupy):
    # Hardware is the fake's own, and graphc gets arrays, kernels and graphs without making them.
    unused = ("Hardware", "ndarray.__init__", "RawKernel.__init__", "cuda.Graph.__init__")
    # These are checked under the names by which cupy.cuda offers them.
    nested = (
        "Device",
        "Event",
        "Stream",
        "Graph",
        "Memory",
        "UnownedMemory",
        "CUDA",
        "CompileException",
        "get_current",
        "alloc_pinned",
    )
    checked = 0
    for path, member in public_members(fake_cupy):
        if path.startswith(unused + nested):
            continue
        *owners, name = path.split(".")
        owner = real_cupy
        for part in owners:
            owner = getattr(owner, part)
        assert hasattr(owner, name), path
        if inspect.isfunction(member):
            real = [p for p in real_parameters(owner, name) if p != "self"]
            own = [p for p in inspect.signature(member).parameters.values() if p.name != "self"]
            by_position = [p.name for p in own if p.kind is p.POSITIONAL_OR_KEYWORD]
            if real != ["args", "kwargs"]:
                assert real[: len(by_position)] == by_position, path
                assert {p.name for p in own if p.kind is p.KEYWORD_ONLY} <= set(real), path
                checked += 1
    assert checked >= 15


def test_the_stand_in_and_the_lazy_modules_of_cupy_never_meet(real_cupy):
    """In a process of its own, since a module is lazy only once."""
    program = """if True:
        import sys, types, cupy, pytest
        from tests.backends.cuda import hardware
        with pytest.MonkeyPatch.context() as monkeypatch:
            hardware.install(monkeypatch, types.SimpleNamespace(compile=None))
            for module in list(sys.modules.values()):
                getattr(module, "__file__", None)
        assert sys.modules["cupy"] is cupy"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
