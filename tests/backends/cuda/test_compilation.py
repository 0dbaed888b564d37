"""Every kernel of the benchmark networks goes through NVRTC, which needs no GPU."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphc as mx
from backends.cuda.backend import CudaBackend
from backends.cuda.driver import COMPILER_OPTIONS
from benchmarks.networks import NETWORKS, weight_gradients
from graphc._ir.program import Phase
from tests.support.operator_cases import CASES

pytestmark = pytest.mark.cuda

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")


def plan_of(name, is_train=True):
    network = NETWORKS[name]
    symbol = network.symbol()
    requests, batch = (weight_gradients(symbol), None) if is_train else ("null", 1)
    return symbol.plan(mx.gpu(), requests, data=network.data_shape(batch))


def kernels_of(plans, *, tf32=False):
    backend = CudaBackend(tf32)
    return {kernel for plan in plans for kernel in backend.kernels(plan._executable.tasks(*Phase))}


def spills(kernels, architecture, nvrtc):
    """The bytes of local memory that each kernel uses, if any, as CuPy would compile it."""

    def measure(kernel):
        program = nvrtc.createProgram(kernel.source, "kernel.cu", [], [])
        options = [*COMPILER_OPTIONS, *ADDED_BY_CUPY, f"-arch={architecture}", "--ptxas-options=-v"]
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        log = nvrtc.getProgramLog(program)
        nvrtc.destroyProgram(program)
        # CUDA's own sin and cos keep an array on the stack, to reduce very large arguments.
        may_use_stack = re.search(r"= (sin|cos)\(", kernel.source)
        kinds = "spill stores" if may_use_stack else "stack frame|spill stores"
        counts = re.findall(rf"(\d+) bytes (?:{kinds})", log)
        assert counts, log
        return kernel.name, sum(map(int, counts))

    nvrtc.getVersion()  # loads it before the threads start, as the driver does
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [found for found in pool.map(measure, kernels) if found[1]]


def test_no_kernel_of_densenet_121_spills_on_tensor_cores(real_cupy):
    kernels = kernels_of([plan_of("densenet-121")], tf32=True)
    assert spills(kernels, "sm_90", real_cupy.cuda.nvrtc) == []


@pytest.mark.exhaustive
def test_no_kernel_of_the_benchmark_networks_spills(real_cupy):
    kernels = {}
    for name in NETWORKS:
        plans = [plan_of(name), plan_of(name, is_train=False)]
        kernels[name] = kernels_of(plans)
        if name == "densenet-121":
            kernels["with TF32"] = kernels_of(plans, tf32=True)
    assert len(kernels["densenet-bc-1000"]) < 1.5 * len(kernels["densenet-bc-100"])
    for architecture in "sm_80", "sm_90":
        assert spills(set().union(*kernels.values()), architecture, real_cupy.cuda.nvrtc) == []


def test_every_template_and_function_compiles_in_float64(real_cupy):
    plans = [
        case.symbol.plan(
            mx.gpu(),
            type_dict=dict.fromkeys(case.values, "float64"),
            **{name: value.shape for name, value in case.values.items()},
        )
        for case in CASES.values()
    ]
    # One kernel for each template, and for each function of C's that a formula calls.
    samples = {
        (kernel.name, *sorted(set(re.findall(r"real\d+ = (\w+)\(", kernel.source)))): kernel
        for kernel in sorted(kernels_of(plans))
    }
    assert spills(samples.values(), "sm_80", real_cupy.cuda.nvrtc) == []


def test_densenet_bc_100_fits_450_mib():
    assert plan_of("densenet-bc-100").total_bytes <= 450 * 2**20
