"""A server's votes. Labels follow an edit at once, and calibrations catch up in the background."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from dataclasses import replace

from raykb.encoders import text
from raykb.errors import RaykbError
from raykb.serving.follower import Follower, View
from raykb.vote.ballot import ZERO_SHOT, Ballot
from raykb.vote.calibration import Calibration
from raykb.vote.voter import Voter
from raykb.vote.zero_shot import Classes, Wording

_BALLOTS_KEPT = 8
_MUCH = 0.02  # Of the samples.
_LULL = 60.0  # Seconds, at most. A bank of under a million waits less.
_LULL_A_SAMPLE = _LULL / 10**6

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
        voter = await self._uncalibrated(view, ballot)
        if _key(view, ballot) in self._calibrations:  # So no request is waiting for this one.
            voter = replace(voter, corpus=self._follower.giving_way(voter.corpus))
        voter = await asyncio.to_thread(voter.calibrated)
        self._calibrations[_key(view, ballot)] = view.bank.version, voter.calibration
        if len(self._calibrations) > _BALLOTS_KEPT:
            del self._calibrations[next(iter(self._calibrations))]

    async def _refresh(self) -> None:
        """Soon if much has changed. A few edits barely matter, so then it waits for a lull."""
        calibrated: Counter[str] = Counter()
        seen, changed, finished = 0, 0.0, 0.0
        while True:
            try:
                with contextlib.suppress(RaykbError), self._follower.lease() as view:
                    if view.bank.version != seen:
                        seen, changed = view.bank.version, time.monotonic()
                    moved = (view.labels - calibrated).total() + (calibrated - view.labels).total()
                    since = finished if moved > _MUCH * calibrated.total() else changed
                    lull = min(_LULL, _LULL_A_SAMPLE * calibrated.total())
                    if time.monotonic() > since + lull:
                        await self._refresh_all(view)
                        calibrated, finished = view.labels, time.monotonic()
            except Exception:  # The last calibration stays in use.
                logging.getLogger("ray.serve").exception("Can't calibrate.")
            await asyncio.sleep(0.25)

    async def _refresh_all(self, view: View) -> None:
        served, _, _ = _key(view, Ballot.of())
        used = [Ballot.of(vote, k) for its, vote, k in self._calibrations if its == served]
        for ballot in (Ballot.of(), *used):
            is_first = self.version_of(view, ballot) is None
            async with self._calibrating if is_first else contextlib.nullcontext():
                if self.version_of(view, ballot) != view.bank.version:
                    await self._calibrate(view, ballot)


def _key(view: View, ballot: Ballot) -> _Key:
    return (view.bank.origin, view.bank.fingerprint), ballot.vote, ballot.k
