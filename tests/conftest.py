import os
from dataclasses import replace

import pytest

import graphc as mx
from backends.cpu.backend import CpuBackend
from backends.cpu.target import host_target
from graphc._runtime import blueprint

# What each narrower x86 width needs of the host, and what its kernels may use.
NARROWER = {
    "avx2": ("avx2", "haswell", "+avx2,+fma"),
    "sse": ("sse2", "x86-64", "+sse2"),
}


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/golden")


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(request, tmp_path_factory):
    """Keeps the tests' kernels out of the user's cache, but from one run to the next."""
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir("kernels") if cache else tmp_path_factory.mktemp("kernels")
    os.environ["GRAPHC_CACHE_DIR"] = str(folder)


@pytest.fixture(autouse=True)
def fresh_names():
    with mx.name.NameManager():
        yield


@pytest.fixture
def use_cpu(monkeypatch):
    """Gives mx.cpu() another vector width or thread count for the rest of the test."""
    usual = blueprint.backend_for

    def use(width="host", threads=2):
        target = host_target()
        if width != "host":
            needed, processor, features = NARROWER[width]
            if not target.has(needed):
                pytest.skip(f"this processor has no {needed}")
            target = replace(target, processor=processor, features=features)
        backend = CpuBackend(target, threads)
        monkeypatch.setattr(
            blueprint, "backend_for", lambda ctx: backend if ctx == mx.cpu() else usual(ctx)
        )

    return use


@pytest.fixture(params=[mx.reference(), mx.cpu()], ids=str)
def context(request):
    return request.param
