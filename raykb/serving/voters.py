"""A server's votes. Labels follow an edit at once, and calibrations catch up in the background."""

import asyncio
import contextlib
import logging
import time
from dataclasses import replace

from raykb.encoders import text
from raykb.errors import RaykbError
from raykb.serving.follower import Follower, View
from raykb.vote.ballot import ZERO_SHOT, Ballot
from raykb.vote.calibration import Calibration
from raykb.vote.voter import Voter
from raykb.vote.zero_shot import Classes, Wording

_BALLOTS_KEPT = 8
_REST = 4  # Times as long as a calibration took, so that steady edits don't starve queries.

_Key = tuple[object, str, int]  # The bank with its encoder, the vote and k.


class Voters:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._calibrations: dict[_Key, tuple[int, Calibration | None]] = {}  # With their version.
        self._classes: dict[object, Classes] = {}
        self._calibrating = asyncio.Lock()
        self._refreshing = asyncio.create_task(self._refresh())

    async def get(self, view: View, ballot: Ballot) -> Voter:
        """Waits only for the first calibration of a vote."""
        key = _key(view, ballot)
        if key not in self._calibrations:
            async with self._calibrating:
                if key not in self._calibrations:
                    await self._calibrate(view, ballot)
        self._calibrations[key] = latest = self._calibrations.pop(key)  # Now the last used.
        return replace(await self._uncalibrated(view, ballot), calibration=latest[1])

    def version_of(self, view: View, ballot: Ballot) -> int | None:
        return self._calibrations.get(_key(view, ballot), (None,))[0]

    async def _uncalibrated(self, view: View, ballot: Ballot) -> Voter:
        voter = replace(view.voter, ballot=ballot)
        if ballot.vote != ZERO_SHOT:
            return voter
        text.check_reads_text(view.bank.fingerprint)
        key = view.bank.fingerprint, frozenset(labels := voter.moments.counts)
        if not (classes := self._classes.get(key)):
            classes = await asyncio.to_thread(Wording().classes, labels, view.fleet.encode_texts)
            self._classes = {key: classes}
        return replace(voter, classes=classes)

    async def _calibrate(self, view: View, ballot: Ballot) -> None:
        voter = await asyncio.to_thread((await self._uncalibrated(view, ballot)).calibrated)
        self._calibrations[_key(view, ballot)] = view.bank.version, voter.calibration
        if len(self._calibrations) > _BALLOTS_KEPT:
            del self._calibrations[next(iter(self._calibrations))]

    async def _refresh(self) -> None:
        while True:
            start = time.monotonic()
            try:
                with contextlib.suppress(RaykbError), self._follower.lease() as view:
                    served, _, _ = _key(view, Ballot.of())
                    used = [
                        Ballot.of(vote, k) for its, vote, k in self._calibrations if its == served
                    ]
                    for ballot in (Ballot.of(), *used):
                        async with self._calibrating:
                            if self.version_of(view, ballot) != view.bank.version:
                                await self._calibrate(view, ballot)
            except Exception:  # The last calibration stays in use.
                logging.getLogger("ray.serve").exception("Can't calibrate.")
            await asyncio.sleep(0.25 + _REST * (time.monotonic() - start))


def _key(view: View, ballot: Ballot) -> _Key:
    return (view.bank.origin, view.bank.fingerprint), ballot.vote, ballot.k
