"""Jobs of two ranks on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphc as mx
from graphc.kvstore import _cluster
from tests import ROOT
from tests.module import recording
from tests.support.harness import assert_close

JOB = """
import sys
import graphc as mx
from graphc.kvstore import _cluster
from tests.module.recording import examples, network

_cluster._MESSAGE_BYTES = 64
store = mx.kv.create("dist_sync")
mx.random.seed(store.rank)
images, labels = (x[:8][store.rank :: store.num_workers] for x in examples())
batches = mx.io.NDArrayIter(images, labels, 4 // store.num_workers)
module = mx.mod.Module(network(mx, normalised=False))
after_batch = None
{change}
module.fit(
    batches,
    kvstore=store,
    optimizer_params={{"momentum": 0.9, "learning_rate": 0.5, "wd": 0.1}},
    initializer=mx.init.Xavier(),
    batch_end_callback=after_batch,
    num_epoch=3,
)
module.save_params(f"{{sys.argv[1]}}/{{store.rank}}-of-{{store.num_workers}}")
"""


@pytest.fixture
def launch(tmp_path):
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def run(ranks, change="", program=None):
        program = program or JOB.format(change=change)
        command = [launcher, "-n", str(ranks), sys.executable, "-c", program, tmp_path]
        return subprocess.run(
            command,
            cwd=ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    return run


FLOAT16 = """
import graphc as mx
from graphc.kvstore._cluster import join_cluster

cluster = join_cluster()
summed, sent = (mx.nd.array([0.5, 1 + cluster.rank], dtype="float16") for _ in range(2))
cluster.sum([summed])
cluster.broadcast([sent])
assert (summed.asnumpy().tolist(), sent.asnumpy().tolist()) == ([1, 3], [0.5, 1])
"""


@pytest.mark.exhaustive
def test_ranks_exchange_float16(launch):
    done = launch(2, program=FLOAT16)
    assert done.returncode == 0, done.stderr


ON_CARDS = """
import os, sys, warnings
from pathlib import Path
import numpy as np
import graphc as mx
from graphc.kvstore._cluster import Cluster
from graphc.kvstore._mpi import start_mpi
from tests.backends.cuda.hardware import install_for_good

hardware, cluster = install_for_good(Path(sys.argv[1])), Cluster(start_mpi())
rank, nccl = cluster.rank, hardware.nccl

def outcome(context, sizes=(3, 1, 5, 2)):
    cluster._communicators.clear()
    kinds = list(zip(sizes, ["float32", "float16", "float64", "float32"]))
    arrays = [mx.nd.array(np.arange(n) + rank, context, dtype) for n, dtype in kinds]
    nccl._launches.clear()
    before = hardware.downloads, hardware.allocations
    with warnings.catch_warnings(record=True, action="always") as caught:
        cluster.sum(arrays)
        cluster.sum(arrays)
    assert not nccl._launches or (hardware.downloads, hardware.allocations) == before
    assert [x.asnumpy().tolist() for x in arrays] == [[*range(2, 4 * n, 4)] for n in sizes]
    return nccl._launches or [str(x.message) for x in caught]

assert outcome(mx.gpu(rank)) == [4, 4]
assert hardware.contexts == {rank}
(said,) = outcome(mx.gpu(0))
assert "Ranks 0 and 1 share the card" in said
(said,) = outcome(mx.cpu() if rank else mx.gpu())
assert "Rank 1 cannot use it: it trains on cpu(0)" in said
nccl.available = rank == 0
(said,) = outcome(mx.gpu(rank))
assert "Rank 1 cannot use it" in said and "pip install nvidia-nccl-cu13" in said
os.environ["GRAPHC_NCCL"] = str(rank)
assert outcome(mx.gpu(rank)) == []
nccl.available, os.environ["GRAPHC_NCCL"] = True, "1"
try:
    outcome(mx.gpu(rank), (2, 1, 5, 3) if rank else (3, 1, 5, 2))
except mx.MXNetError as error:
    print("refused" * ("must train the same network" in str(error)))
assert outcome(mx.gpu(rank)) == [4, 4]
if not os.fork():
    sys.exit()
assert os.wait()[1] == 0
"""


@pytest.mark.cuda
def test_ranks_on_cards_agree_on_nccl_or_on_the_host(launch):
    done = launch(2, program=ON_CARDS)
    assert (done.returncode, done.stdout.count("refused")) == (0, 2), done.stderr
    assert "Traceback" not in done.stderr


EMULATED = """
from pathlib import Path
from tests.backends.cuda.hardware import install_for_good
hardware = install_for_good(Path(".pytest_cache/d/emulated"))
module = mx.mod.Module(module.symbol, context=mx.gpu(store.rank))
after_batch = lambda _: print("launches", len(hardware.nccl._launches))
"""


@pytest.mark.cuda
@pytest.mark.exhaustive
def test_two_cards_give_the_weights_of_one_on_the_joined_batch(launch, tmp_path):
    for done in launch(1, EMULATED), launch(2, EMULATED):
        assert done.returncode == 0, done.stderr
    assert "6" in done.stdout  # a group of NCCL's for each step
    alone, first, second = (
        recording.flat(mx.nd.load(tmp_path / name)) for name in ("0-of-1", "0-of-2", "1-of-2")
    )
    assert first == second
    assert_close(first, alone, 1e-6)


FAILING_NCCL = """
if store.rank:
    def fail(*_):
        raise hardware.nccl.NcclError("unhandled system error")
    hardware.nccl.NcclCommunicator = fail
"""


@pytest.mark.cuda
@pytest.mark.exhaustive
def test_a_rank_that_cannot_start_nccl_ends_the_job(launch):
    done = launch(2, EMULATED + FAILING_NCCL)
    assert done.returncode != 0
    assert "Rank 1 cannot start NCCL on gpu(1): unhandled system error" in done.stderr
    assert "GRAPHC_NCCL=0" in done.stderr


RESUMED_BY_ONE = """
module.bind(batches.provide_data, batches.provide_label, grad_req="add")
if store.rank == 0:
    earlier = mx.mod.Module(module.symbol)
    earlier.fit(mx.io.NDArrayIter(*examples()), optimizer_params={"momentum": 0.9}, num_epoch=1)
    earlier.save_optimizer_states(f"{sys.argv[1]}/states")
    module._states_file = f"{sys.argv[1]}/states"
"""


@pytest.mark.parametrize(
    "change",
    ["if store.rank: batches = mx.io.ResizeIter(batches, 3)", RESUMED_BY_ONE],
    ids=["a longer shard", "one rank's state, and gradients that add up"],
)
def test_two_ranks_give_the_weights_of_one_on_the_joined_batch(launch, change, tmp_path):
    for done in launch(1, change), launch(2, change):
        assert done.returncode == 0, done.stderr
    alone, first, second = (
        recording.flat(mx.nd.load(tmp_path / name)) for name in ("0-of-1", "0-of-2", "1-of-2")
    )
    assert first == second
    assert_close(first, alone, 1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("if store.rank: after_batch = lambda _: 1 / 0", "ZeroDivisionError"),
        ("if store.rank: after_batch = lambda _: sys.exit()", "but rank 1 has ended"),
        ("if store.rank: module = mx.mod.Module(network(mx))", "is broadcasting 6 arrays"),
    ],
    ids=["raises", "exits", "differs"],
)
def test_a_rank_out_of_step_ends_the_job(launch, change, message):
    done = launch(2, change)
    assert done.returncode != 0
    assert message in done.stderr


def test_a_deep_networks_gradients_take_few_messages():
    net = mx.zoo.densenet(121)
    arrays = [mx.nd.zeros(shape) for shape in net.infer_shape(data=(1, 3, 224, 224))[0]]
    messages = list(_cluster._messages(arrays))
    assert len(messages) == 2
    assert sum(x.size for message in messages for x in message) == sum(x.size for x in arrays)


def test_no_message_is_larger_than_the_limit(monkeypatch):
    monkeypatch.setattr(_cluster, "_MESSAGE_BYTES", 16)
    arrays = [mx.nd.arange(3), mx.nd.arange(3, 9).reshape(2, 3), mx.nd.ones(3, dtype="float64")]
    messages = [[x.asnumpy().tolist() for x in message] for message in _cluster._messages(arrays)]
    assert messages == [[[0, 1, 2], [3]], [[4, 5, 6, 7]], [[8]], [[1, 1]], [[1]]]


FORKING = """
import os, sys, tracemalloc
{first}
import graphc as mx

cluster = mx.kv.create("dist_sync")._cluster
for ending, status in ("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1), ("cluster.sum([])", 1):
    if not (child := os.fork()):
        exec(ending)
        break
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status, ending
else:
    weight = mx.nd.full(12 * 2**20 + 1, cluster.rank + 1)
    tracemalloc.start()
    cluster.sum([weight])
    assert tracemalloc.get_traced_memory()[1] < 17 * 2**20
    assert (weight.asnumpy() == 3).all()
    print("summed")
"""


@pytest.mark.parametrize("first", ["", "from mpi4py import MPI"])
def test_ranks_outlive_their_children_and_sum_a_large_weight_in_little_memory(launch, first):
    done = launch(2, program=FORKING.format(first=first))
    assert (done.returncode, done.stdout.count("summed")) == (0, 2), done.stderr
    assert done.stderr.count("is a fork of rank") == 2


def test_without_mpi4py_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert mx.kv.create("local").num_workers == 1
    with pytest.raises(mx.MXNetError, match="pip install mpi4py"):
        mx.kv.create("dist_sync")
