"""raykb without the packages of its extras."""

import subprocess
import sys

# None in sys.modules makes the import of that package fail, as if it were not installed.
WITHOUT_EXTRAS = "import sys; sys.modules.update(sklearn=None, cleanlab=None)\n"


def run(code):
    command = [sys.executable, "-c", WITHOUT_EXTRAS + code]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_digits_demo_names_the_install_that_it_needs(tmp_path):
    done = run(f"from raykb.cli import main; main(['demo', '--out', {str(tmp_path)!r}])")
    assert done.returncode == 1
    assert done.stderr.strip().endswith("pip install 'raykb[demo]'")
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_every_module_imports():
    done = run(
        "import importlib, pkgutil, raykb\n"
        "for module in pkgutil.walk_packages(raykb.__path__, 'raykb.'):\n"
        "    if module.name != 'raykb.__main__':\n"
        "        print(importlib.import_module(module.name).__name__)"
    )
    assert done.returncode == 0, done.stderr
    assert "raykb.workflows.demo" in done.stdout.split()
