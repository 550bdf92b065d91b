"""A server's calibrations, on a real bank but without Ray."""

import asyncio
import contextlib
import threading
from types import SimpleNamespace

import pytest

from raykb.bank.snapshot import Snapshot
from raykb.errors import UnavailableError
from raykb.execution.local import LocalExecutor
from raykb.serving.controller.view import View
from raykb.serving.controller.voter_cache import VoterCache
from raykb.vote.options import VoteOptions
from raykb.vote.voter import Voter
from tests.makers import clusters, vector_bank

SLOW_K = 500  # From this k on, a calibration lasts until the test lets it end.


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A watcher that stays at one version, and the k of every calibration made for it."""
    bank = Snapshot.open(vector_bank(tmp_path, *clusters(12)).address)
    voter = Voter.of(LocalExecutor().sharded(bank, None), VoteOptions.of())
    view = View(bank, None, [], voter.moments.counts, voter)
    served = SimpleNamespace(view=view, made=[], may_end=threading.Event())
    served.lease = lambda: contextlib.nullcontext(view)
    calibrated = Voter.calibrated

    def watched(voter):
        served.made.append(voter.options.k)
        if voter.options.k >= SLOW_K:
            served.may_end.wait()
        return calibrated(voter)

    monkeypatch.setattr(Voter, "calibrated", watched)
    return served


def test_trying_many_ks_costs_the_other_clients_no_calibration(served):
    async def scenario():
        voters = VoterCache(served)
        for k in (None, 5, *range(10, 22), None, 5):
            assert (await voters.get(served.view, VoteOptions.of(k=k))).calibration

    asyncio.run(scenario())
    assert sorted(served.made) == [5, *range(10, 22), VoteOptions.of().k]


def test_new_ks_wait_in_a_short_line_that_holds_up_no_other_vote(served):
    async def scenario():
        voters = VoterCache(served)

        def ask(k):
            return asyncio.ensure_future(voters.get(served.view, VoteOptions.of(k=k)))

        line = [ask(SLOW_K) for _ in range(32)]
        try:
            assert (await asyncio.wait_for(ask(None), 60)).calibration
            with pytest.raises(UnavailableError, match="to be calibrated"):
                await asyncio.wait_for(ask(SLOW_K + 1), 5)
        finally:
            served.may_end.set()
        assert all(voter.calibration for voter in await asyncio.gather(*line))

    asyncio.run(scenario())
    assert served.made.count(SLOW_K) == 1
