"""Each layer imports only those below it, and no modules form a cycle."""

import ast
import subprocess
import sys
from functools import cache
from importlib.metadata import packages_distributions

import networkx as nx

from tests import ROOT

PACKAGES = ("graphc", "planner", "backends")


# From the bottom up. The rest of graphc, its public API, is above all of these.
LAYERS = [
    ["planner", "backends"],
    ["graphc._support"],
    ["graphc.base"],
    ["graphc._ir"],
    ["graphc._composites", "graphc._compiler", "graphc.context"],
    ["graphc._runtime"],
    ["graphc._frontend"],
    ["graphc._files"],
    ["graphc._reports"],
]
HEIGHTS = {part: height for height, parts in enumerate(LAYERS) for part in parts}


def part_of(module):
    return ".".join(module.split(".")[: 2 if module.startswith("graphc.") else 1])


@cache
def part_graph():
    pairs = ((part_of(a), part_of(b)) for a, b in import_graph().edges)
    return nx.DiGraph((a, b) for a, b in pairs if a != b)


@cache
def import_graph():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
    }
    graph = nx.DiGraph()
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                members = [f"{node.module}.{alias.name}" for alias in node.names]
                imported = [member if member in paths else node.module for member in members]
            else:
                imported = (
                    [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                )
            graph.add_edges_from((module, other) for other in imported if other in paths)
    return graph


def test_a_layer_imports_only_those_below_it():
    assert HEIGHTS.keys() <= part_graph().nodes
    upward = [
        (a, b)
        for a, b in part_graph().edges
        if a in HEIGHTS and HEIGHTS.get(b, len(LAYERS)) >= HEIGHTS[a]
    ]
    assert upward == []


def test_front_ends_and_the_api_reach_the_back_ends_only_through_the_layers_between():
    allowed = {f"graphc.{name}" for name in ("_support", "_ir", "_compiler", "_runtime", "context")}
    assert set(part_graph().predecessors("backends")) == allowed


def test_no_import_cycle():
    assert next(nx.simple_cycles(import_graph()), None) is None
    assert next(nx.simple_cycles(part_graph()), None) is None


def test_a_program_is_built_and_run_with_no_symbol_code():
    """The package's own `__init__` offers the Symbol API, so an empty one stands in for it."""
    program = """
import runpy, sys, types
package = sys.modules["graphc"] = types.ModuleType("graphc")
package.__path__ = ["graphc"]
runpy.run_path("tests/compiler/without_symbols.py", run_name="__main__")
print(*sys.modules)
"""
    names = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    parts = {part_of(name) for name in names if name.startswith("graphc.")}
    assert "graphc._runtime" in parts
    assert all(HEIGHTS.get(part, len(LAYERS)) <= HEIGHTS["graphc._runtime"] for part in parts)


def test_importing_graphc_loads_only_numpy():
    program = (
        "import sys; before = set(sys.modules); import graphc; print(*set(sys.modules) - before)"
    )
    names = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    installed = packages_distributions().keys() | PACKAGES
    assert {name.partition(".")[0] for name in names} & installed == {"numpy", *PACKAGES}
