"""Imports run one way and use public names, importing has no side effects, and code is plain."""

import ast
import graphlib
import importlib
import re
from functools import cache

import pytest

from scripts.write_api_docs import CORE_MODULES, METHODS
from tests.support import ROOT, python

PACKAGES = ["nnabla_core", *METHODS, "nnabla_lab"]
SOURCE = [*PACKAGES, "examples", "benchmarks", "scripts"]
READS_PICKLES = "nnabla_core/io/restricted_pickle.py"


@cache
def parsed(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def modules(*folders):
    """(its path in the repository, its syntax tree) for each module."""
    for path in (path for folder in folders for path in sorted((ROOT / folder).rglob("*.py"))):
        yield path.relative_to(ROOT).as_posix(), parsed(path)


def imports(tree):
    """(a module, the name taken from it or None) for each import."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)


def is_public(module, name):
    is_listed = module in (*CORE_MODULES, *METHODS)
    return is_listed and name in (None, *importlib.import_module(module).__all__)


@pytest.mark.parametrize("package", ["nnabla_core", *METHODS])
def test_imports_run_one_way(package):
    for place, tree in modules(package):
        imported = [module for module, _ in imports(tree)]
        forbidden = {*METHODS, "nnabla_lab", "examples", "tests", "torch"} - {package}
        forbidden.add("nnabla" if place.startswith("nnabla_core/engine/xla/") else "jax")
        if place != READS_PICKLES:
            forbidden.add("pickle")
        assert not forbidden & {module.split(".")[0] for module in imported}, place
        if not place.startswith("nnabla_core/engine/"):
            backends = ("nnabla_core.engine.xla", "nnabla_core.engine.native")
            assert not any(module.startswith(backends) for module in imported), place


def import_cycle(trees):
    """A circle of modules that import each other, at any depth of their code, or None."""
    names = {
        place.removesuffix(".py").removesuffix("/__init__").replace("/", "."): tree
        for place, tree in trees
    }
    graph = {
        name: {
            f"{module}.{member}" if f"{module}.{member}" in names else module
            for module, member in imports(tree)
        }
        for name, tree in names.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_no_modules_import_each_other_in_a_circle():
    assert import_cycle(modules(*PACKAGES)) is None


@pytest.mark.parametrize(
    "closing",
    ["def late():\n    import p.a", "if TYPE_CHECKING:\n    from p.a import A", "from p import A"],
)
def test_a_hidden_circle_is_found(closing):
    files = {"p/__init__.py": "from p.a import A", "p/a.py": "from p import b", "p/b.py": closing}
    cycle = import_cycle((place, ast.parse(text)) for place, text in files.items())
    assert "p.a imports p.b" in cycle


def test_only_the_limited_reader_parses_yaml():
    parsing = [
        f"{place}:{node.lineno}"
        for place, tree in modules(*PACKAGES)
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and re.fullmatch(r"yaml\.\w*(load|compose|parse)\w*", ast.unparse(node))
        and place != "nnabla_core/io/yaml_text.py"
    ]
    assert parsing == []


def test_methods_and_examples_use_only_public_names():
    private = [
        f"{place}: {module} {name}"
        for place, tree in modules(*METHODS, "examples")
        for module, name in imports(tree)
        if module.split(".")[0] in {*PACKAGES} - {place.split("/")[0]}
        and not is_public(module, name)
        and name != "COMMANDS"
    ]
    assert private == []


def test_importing_is_silent_and_leaves_the_root_logger_alone():
    """Each package imports the core first, and the core imports nnabla quietly."""
    for package in PACKAGES[1:]:
        tree = ast.parse((ROOT / package / "__init__.py").read_text(encoding="utf-8"))
        assert next(imports(tree))[0] == "nnabla_core", package
    script = (
        f"import logging, sys, {', '.join(PACKAGES)}; root = logging.getLogger(); "
        "print(root.level, root.handlers, 'jax' in sys.modules)"
    )
    assert python("-c", script) == ("30 [] False\n", "")


def test_one_assignment_to_a_line():
    parallel = [
        f"{place}:{node.lineno}"
        for place, tree in modules(*SOURCE)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        and (len(node.targets) > 1 or isinstance(node.targets[0], ast.Tuple))
        and (len(node.targets) > 1 or isinstance(node.value, ast.Tuple))
    ]
    assert parallel == []


def test_every_module_class_and_public_function_says_what_it_is():
    silent = []
    for place, tree in modules(*SOURCE):
        named = [node for node in tree.body if isinstance(node, (ast.ClassDef, ast.FunctionDef))]
        described = [n for n in named if isinstance(n, ast.ClassDef) or not n.name.startswith("_")]
        last = {node.name: node for node in described}  # which leaves out a function's overloads
        silent += [f"{place}: {name}" for name, node in last.items() if not ast.get_docstring(node)]
        if not ast.get_docstring(tree):
            silent.append(place)
    assert silent == []


def test_nothing_waits_by_sleeping():
    sleeping = [
        f"{place}:{node.lineno}"
        for place, tree in modules(*PACKAGES)
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr == "sleep"
    ]
    assert sleeping == []
