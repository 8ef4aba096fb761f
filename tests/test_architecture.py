"""Imports run one way, and importing has no side effects."""

import ast

import pytest

from tests.support import ROOT, python

METHODS = sorted({path.parent.name for path in ROOT.glob("*/__main__.py")})
PACKAGES = ["nnabla_core", *METHODS]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_run_one_way(package):
    for path in (ROOT / package).rglob("*.py"):
        place = path.relative_to(ROOT).as_posix()
        forbidden = {*METHODS, "examples", "tests", "pickle", "torch"} - {package}
        forbidden.add("nnabla" if place.startswith("nnabla_core/engine/xla/") else "jax")
        assert not forbidden & {name.split(".")[0] for name in imports(path)}, place
        if not place.startswith("nnabla_core/engine/"):
            backends = ("nnabla_core.engine.xla", "nnabla_core.engine.native")
            assert not any(name.startswith(backends) for name in imports(path)), place


@pytest.mark.parametrize("package", PACKAGES)
def test_importing_is_silent_and_leaves_the_root_logger_alone(package):
    script = (
        f"import logging, {package}; root = logging.getLogger(); print(root.level, root.handlers)"
    )
    assert python("-c", script) == ("30 []\n", "")
