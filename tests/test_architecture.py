import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gaussx

NATIVE_LAYERS = [
    "_cpu",
    "_memory",
    "_random",
    "_moments",
    "_thread_pool",
    "_lbfgs",
    "_solver",
    "_strategies",
    "_search",
]
LAYERS = [
    "_native",
    "_core",
    "_data",
    "_em",
    "distributions",
    "inference",
    "plot",
    "estimators",
    "_storage",
    "datasets",
]
PACKAGE = Path(gaussx.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def iterate_statements(node):
    """Walk the tree, including function bodies but not `if TYPE_CHECKING` blocks."""
    for child in ast.iter_child_nodes(node):
        yield child
        only_types = isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"
        yield from iterate_statements(ast.Module(child.orelse, []) if only_types else child)


def find_imports(module):
    imported = set()
    for node in iterate_statements(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            parts = (f"{node.module}.{alias.name}" for alias in node.names)
            imported |= {part if part in MODULES else node.module for part in parts}
    return imported & MODULES.keys()


def test_imports_follow_layer_order():
    for module in MODULES.keys() - {"gaussx"}:
        for used in find_imports(module):
            assert LAYERS.index(used.split(".")[1]) <= LAYERS.index(module.split(".")[1]), module


def test_import_graph_is_acyclic():
    graph = {module: find_imports(module) for module in MODULES}
    assert "gaussx._data.dask_source" in graph["gaussx._data.source_factory"]
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_estimator_has_at_most_three_base_classes():
    for name in gaussx.__all__:
        if hasattr(cls := getattr(gaussx, name), "get_params"):
            assert len(cls.__mro__[1:-1]) <= 3, name


def test_import_loads_no_heavy_dependency():
    code = "import sys, gaussx; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {
        "scipy.stats",
        "scipy.linalg",
        "scipy.special",
        "sklearn",
        "pandas",
        "matplotlib",
        "dask",
    }


def test_library_works_without_scikit_learn():
    code = "import sys; sys.modules['sklearn'] = None; import gaussx as gx\n"
    code += "X = gx.datasets.faithful(); print(gx.GaussianMixture(2).fit(X).predict(X[:2]))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[1 0]"


def test_native_modules_cimport_only_lower_layers():
    """None of them may depend on `_kernels`, which is built once per instruction set."""
    sources = [*PACKAGE.glob("_native/*.pyx"), *PACKAGE.glob("_native/*.pxd")]
    if not sources:
        pytest.skip("a wheel has no Cython sources")
    for path in sources:
        imported = re.findall(r"^from gaussx\.(\S+) c?import", path.read_text("utf-8"), re.M)
        allowed = NATIVE_LAYERS[: NATIVE_LAYERS.index(path.stem)]
        assert set(imported) <= {f"_native.{name}" for name in allowed}, path.name


def test_fitting_code_has_no_generators():
    for module, path in MODULES.items():
        if module.startswith("gaussx._em"):
            nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            assert not any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes), module
