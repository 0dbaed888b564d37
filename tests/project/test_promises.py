"""What users pickled with a release still opens and works, and new pickles name public modules."""

import io
import json
import pickle
import pkgutil
import subprocess
import sys
import types
import typing
import zipfile
from collections.abc import Mapping
from pathlib import Path

import pytest

import graphc as mx
from tests import ROOT
from tests.project import pickled

RELEASES = {x.stem: zipfile.Path(x) for x in Path(__file__).with_name("releases").glob("*.zip")}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pickled.write_files()


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(part) for key, part in value.items()}
    if isinstance(value, list):
        return [approximately(part) for part in value]
    return pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        package, *parts = module.split(".")
        assert package not in ("planner", "backends"), (module, name)
        assert package != "graphc" or not any(x.startswith("_") for x in parts), (module, name)
        return super().find_class(module, name)


def through_public_names(value):
    return PublicUnpickler(io.BytesIO(pickle.dumps(value))).load()


@pytest.mark.parametrize(
    ("release", "name", "expected"),
    [
        pytest.param(release, name, expected, id=f"{version}-{name}")
        for version, release in RELEASES.items()
        for name, expected in json.loads((release / "results.json").read_text()).items()
    ],
)
def test_a_released_pickle_does_what_the_original_did(release, name, expected):
    _, use = pickled.CASES[name]
    value = pickle.loads((release / f"{name}.pickle").read_bytes())
    assert pickled.plain(use(value)) == approximately(expected)


@pytest.mark.parametrize("version", RELEASES)
def test_released_pickles_of_classes_and_functions(version):
    for path, stored in pickle.loads((RELEASES[version] / "exports.pickle").read_bytes()).items():
        found, expected = pickle.loads(stored), pkgutil.resolve_name(path)
        if isinstance(expected, types.MethodType):  # it comes back bound to a copy of its object
            found, expected = found.__func__, expected.__func__
        assert found is expected, path


def test_a_released_pickle_opens_before_graphc_is_imported():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).asnumpy())"
    stored = (RELEASES["0.1.0"] / "array.pickle").read_bytes()
    printed = subprocess.check_output([sys.executable, "-c", program], input=stored, cwd=ROOT)
    assert printed.strip() == b"[[1 2]]"


def test_a_plan_that_holds_the_first_compiler_says_what_to_do():
    with pytest.raises(pickle.UnpicklingError, match="Plan the network again"):
        pickle.loads((RELEASES["0.1.0"] / "plan.pickle").read_bytes())


@pytest.mark.parametrize("name", pickled.CASES)
def test_a_new_pickle_is_whole_and_names_only_public_modules(name):
    make, use = pickled.CASES[name]
    value = make()
    copy = through_public_names(value)
    assert pickled.plain(use(copy)) == pickled.plain(use(value))


def test_the_annotations_of_exported_classes_resolve():
    classes = [x for x in pickled.exports().values() if isinstance(x, type)]
    hints = {x: typing.get_type_hints(x) for x in classes}
    assert hints[mx.mod.Module]["_last_labels"] == Mapping[str, typing.Any]


def test_every_export_is_pickled_under_a_public_name():
    for path, member in pickled.exports().items():
        # A registry's method would bring along the classes that other tests have registered.
        named = type(member.__self__) if isinstance(member, types.MethodType) else member
        assert through_public_names(named) is named, path
    assert [x.__module__ for x in (mx.sym.Symbol, mx.nd.array, mx.optimizer.Adam, mx.Profile)] == [
        "graphc.symbol",
        "graphc.ndarray",
        "graphc.optimizer",
        "graphc",
    ]


@pytest.mark.parametrize("device", ["reference", "cpu", "gpu"])
def test_a_pickled_plan_reports_all_that_the_original_does(device):
    def reports(plan):
        stages = "primitives", "shared", "gradients", "fused", "instructions", "kernels"
        names = [name for name in dir(plan) if not name.startswith("_")]
        figures = [getattr(plan, name) for name in names if not callable(getattr(plan, name))]
        return figures, str(plan), plan.to_json(), [plan.stage(name) for name in stages]

    network = mx.sym.SoftmaxOutput(mx.sym.relu(pickled.doubled()))
    plan = network.plan(ctx=mx.Context(device), data=(2, 3))
    assert reports(through_public_names(through_public_names(plan))) == reports(plan)
