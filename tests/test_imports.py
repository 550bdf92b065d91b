import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# From low to high. A module may import from its own layer, and from those before it.
LAYERS = """
    errors limits gpus progress results ids vectors records batches
    io encoders sources search bank shards vote ingest edits execution pipelines analysis patches
    serving serving.controller serving.http serving.deployments serving.router serving.starting
    api workflows __init__ cli __main__
""".split()


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import raykb; raykb.Bank", "torch ray"),
        ("import raykb.shards.client, raykb.shards.sharded_bank", "torch ray"),
        ("from raykb.cli import app; app(['--help'], standalone_mode=False)", "torch ray lance"),
        (
            "import raykb.encoders.torch_runtime, raykb.search.exact, raykb.patches.training",
            "ray lance",
        ),
        (
            "import raykb.shards.shard, raykb.ingest.reconciler, raykb.sources, raykb.vote.voter",
            "ray",
        ),
    ],
)
def test_imports_stay_light(code, absent):
    script = f"import sys; {code}; print([m for m in {absent.split()} if m in sys.modules])"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines()[-1] == "[]"


def imports_of(file):
    """Every module or name that a file imports, also inside functions or only for type checks."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """Pairs of one of raykb's modules and something that it imports."""
    return [
        (".".join(file.relative_to(ROOT).with_suffix("").parts), imported)
        for file in sorted((ROOT / "raykb").rglob("*.py"))
        for imported in imports_of(file)
    ]


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def layer_of(name):
    if name == "raykb":
        name = "raykb.__init__"
    layers = [layer for layer in LAYERS if is_within(name, f"raykb.{layer}")]
    assert layers, f"{name} is in no layer. Add its package to LAYERS."
    return LAYERS.index(max(layers, key=len))


def test_imports_point_from_higher_layers_to_lower_ones(imports):
    upward = [
        f"{module} imports {imported}"
        for module, imported in imports
        if is_within(imported, "raykb") and layer_of(imported) > layer_of(module)
    ]
    assert upward == []


def test_only_execution_and_the_deployments_import_ray(imports):
    importers = {module for module, imported in imports if is_within(imported, "ray")}
    allowed = {m for m in importers if is_within(m, "raykb.execution", "raykb.serving.deployments")}
    assert allowed
    assert importers - allowed == set()


def test_only_one_module_reaches_into_ray():
    private = re.compile(r"\bray(\.\w+)*\._[a-z]|__internal_")
    sources = sorted((ROOT / "raykb").rglob("*.py"))
    reaching = [
        file.name
        for file in sources
        if private.search("\n".join([file.read_text(), *imports_of(file)]))
    ]
    assert reaching == ["ray_private.py"]
