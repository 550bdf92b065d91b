from types import SimpleNamespace

import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from raykb.serving.gate import Gate
from raykb.serving.settings import Tokens


@pytest.mark.parametrize("prefix", ["", "/shop"])
def test_the_token_is_needed_under_any_route_prefix(prefix):
    gate = Gate(Response(), Tokens.of("secret"), SimpleNamespace(count=lambda *_: None))
    client = TestClient(gate, root_path=prefix)
    assert [client.get(prefix + path).status_code for path in ("/v1/bank", "/healthz")] == [
        401,
        200,
    ]
