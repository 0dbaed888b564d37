"""The three packages depend on each other in one direction, and no modules form a cycle."""

import ast
import subprocess
import sys
from importlib.metadata import packages_distributions

import networkx as nx

from tests import ROOT

PACKAGES = ("graphc", "planner", "backends")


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


def test_only_graphc_imports_other_packages():
    pairs = {(a.partition(".")[0], b.partition(".")[0]) for a, b in import_graph().edges}
    assert {(a, b) for a, b in pairs if a != b} == {("graphc", "planner"), ("graphc", "backends")}


def test_no_import_cycle():
    assert next(nx.simple_cycles(import_graph()), None) is None


def test_importing_graphc_loads_only_numpy():
    program = (
        "import sys; before = set(sys.modules); import graphc; print(*set(sys.modules) - before)"
    )
    names = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    installed = packages_distributions().keys() | PACKAGES
    assert {name.partition(".")[0] for name in names} & installed == {"numpy", *PACKAGES}
