import gc
import importlib
import os
import sys
import zlib
from dataclasses import replace
from unittest.mock import MagicMock

import pytest
from hypothesis import HealthCheck, settings

import graphc as mx
from graphc._runtime import targets
from graphc._runtime.devices import device_for
from tests.backends.cuda import hardware
from tests.backends.cuda.emulator import Emulator

# What each narrower x86 width needs of the host, and what its kernels may use.
NARROWER = {
    # These two run on any processor with AVX512-BF16. Only the first uses its dot product.
    "zen 4": ("avx512bf16", "znver4", "+avx2,+fma,+avx512f,+avx512bf16,-sse4a"),
    "cooper lake": ("avx512bf16", "cooperlake", "+avx2,+fma,+avx512f,+avx512bf16"),
    "avx2": ("avx2", "haswell", "+avx2,+fma"),
    "sse": ("sse2", "x86-64", "+sse2"),
}


_PATIENT = {"deadline": None, "suppress_health_check": list(HealthCheck), "print_blob": True}
settings.register_profile("short", max_examples=6, derandomize=True, database=None, **_PATIENT)
settings.register_profile("exhaustive", settings.get_profile("short"), max_examples=100)
settings.register_profile("long", max_examples=2000, derandomize=False, **_PATIENT)
settings.load_profile("short")


def pytest_addoption(parser):
    parser.addoption(
        "--update-golden",
        action="store_true",
        help="rewrite tests/compiler/golden, the signatures for editors, and the lists in the docs",
    )
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="run the tests marked `exhaustive`, and all cases of those marked `sampled`",
    )
    parser.addoption(
        "--reference-for-cpu",
        action="store_true",
        help="put the reference back end behind mx.cpu(), to test a GPU where llvmlite is unusable",
    )


def pytest_configure(config):
    gc.set_threshold(50_000)  # the default of 700 suits programs that keep few objects
    # For xdist's workers, where OpenBLAS's idle threads would spin on each other's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if config.getoption("--exhaustive") and not config.getoption("--hypothesis-profile"):
        settings.load_profile("exhaustive")
    if config.getoption("--reference-for-cpu"):
        use_reference_for_cpu()


def use_reference_for_cpu():
    usual = targets.backend_for

    def choose(context, options):
        is_cpu = getattr(context, "device_type", "").startswith("cpu")
        return usual(mx.reference() if is_cpu else context, options)

    targets.backend_for = choose
    # Files that test a GPU also import the CPU's back end, for their other tests.
    for name in "llvmlite", "llvmlite.binding", "llvmlite.ir":
        sys.modules[name] = MagicMock(__version__="0")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        config.hook.pytest_deselected(items=[item for item in items if not runs_by_default(item)])
        items[:] = filter(runs_by_default, items)


def pytest_collection_finish():
    # The test cases last for the whole run, and each full collection would scan them for a second.
    gc.collect()
    gc.freeze()


def runs_by_default(item):
    """A sample is drawn by name, so it is the same on every run. Compiling is what takes time."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    context = parameters.get("context", parameters.get("gpu"))
    if any(x.kwargs.get("on", context) == context for x in item.iter_markers("exhaustive")):
        return False
    if context == "real_gpu" or parameters.keys() == {"gpu"}:
        return True
    (one_in,) = item.get_closest_marker("sampled", pytest.mark.sampled(1)).args
    if context == "emulated_gpu":
        one_in *= 6  # each of its kernels costs a run of g++
    elif context == "reference":
        one_in = max(one_in // 4, 1)  # it compiles nothing
    return zlib.crc32(item.name.encode()) % one_in == 0


@pytest.fixture
def golden(request):
    """Compares text with a file, or with its part between `<!-- label -->` and `<!-- end -->`."""

    def compare(path, text, label=None):
        if label:
            before, start, rest = path.read_text(encoding="utf-8").partition(f"<!-- {label} -->\n")
            assert start
            text = f"{before}{start}{text}\n{rest[rest.index('<!-- end -->') :]}"
        if request.config.getoption("--update-golden"):
            path.write_text(text, encoding="utf-8")
        assert path.read_text(encoding="utf-8") == text

    return compare


def lasting_folder(request, name):
    """Kept from one run of the tests to the next."""
    cache = getattr(request.config, "cache", None)
    return cache.mkdir(name) if cache else request.getfixturevalue("tmp_path_factory").mktemp(name)


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(request):
    """Keeps the tests' kernels out of the user's cache."""
    os.environ["GRAPHC_CACHE_DIR"] = str(lasting_folder(request, "kernels"))


@pytest.fixture(autouse=True)
def fresh_names():
    with mx.name.NameManager():
        yield


@pytest.fixture
def use_cpu(monkeypatch):
    """Gives mx.cpu() another vector width, thread count or cache for the rest of the test."""
    # Imported late, so that a GPU can be tested where llvmlite is missing.
    from backends.cpu.backend import CpuBackend  # noqa: PLC0415
    from backends.cpu.target import host_target  # noqa: PLC0415

    usual = targets.backend_for

    def use(width="host", threads=2, cache_bytes=2**20):
        target = replace(host_target(), cache_bytes=cache_bytes)
        if width != "host":
            needed, processor, features = NARROWER[width]
            if not target.has(needed):
                pytest.skip(f"this processor has no {needed}")
            target = replace(target, processor=processor, features=features)

        def choose(context, options):
            backend = usual(context, options)
            is_cpu = isinstance(backend, CpuBackend)
            return replace(backend, target=target, threads=threads) if is_cpu else backend

        monkeypatch.setattr(targets, "backend_for", choose)

    return use


@pytest.fixture(scope="session")
def emulator(request):
    if sys.platform != "linux":
        pytest.skip("the CUDA emulator needs Linux")
    return Emulator(lasting_folder(request, "emulated"))


@pytest.fixture
def emulated_gpu(monkeypatch, emulator):
    """Puts the emulator behind mx.gpu() for the rest of the test, and gives its counters."""
    return hardware.install(monkeypatch, emulator)


@pytest.fixture(scope="session")
def real_cupy():
    """It imports, and compiles through NVRTC, with no GPU."""
    if sys.platform != "linux":
        pytest.skip("CuPy is among the test requirements only on Linux")
    return importlib.import_module("cupy")


@pytest.fixture
def real_gpu():
    try:
        device = device_for(mx.gpu())
    except mx.MXNetError as error:
        pytest.skip(str(error))
    yield
    try:
        device.synchronize()
    except RuntimeError:
        # After a CUDA fault, every later test would fail too. xdist replaces a worker that dies.
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise


def choose_context(request):
    if request.param.endswith("_gpu"):
        request.getfixturevalue(request.param)
        return mx.gpu()
    return mx.Context(request.param)


GPUS = [
    pytest.param("emulated_gpu", marks=pytest.mark.cuda),
    pytest.param("real_gpu", marks=pytest.mark.gpu),
]
context = pytest.fixture(choose_context, name="context", params=["reference", "cpu", *GPUS])
gpu = pytest.fixture(choose_context, name="gpu", params=GPUS)
