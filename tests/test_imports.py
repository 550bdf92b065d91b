import subprocess
import sys

import pytest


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
