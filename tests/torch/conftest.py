import importlib.util
import warnings

import pytest

import graphc as mx
from graphc._runtime import targets

if importlib.util.find_spec("torch") is None:
    collect_ignore_glob = ["*.py"]


@pytest.fixture(autouse=True)
def fresh_compiler():
    import torch  # noqa: PLC0415

    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch")  # of its own deprecated parts
        yield


@pytest.fixture
def on_reference(monkeypatch):
    """Most of these tests are about the front end, and need not wait for LLVM."""
    usual = targets.backend_for
    monkeypatch.setattr(targets, "backend_for", lambda _, options: usual(mx.reference(), options))
