"""A server's votes. Labels follow an edit at once, and calibrations catch up in the background."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from raykb.encoders import text
from raykb.errors import RaykbError
from raykb.serving.follower import VersionWatcher, View
from raykb.serving.load import Quota
from raykb.vote.calibration import Calibration
from raykb.vote.options import ZERO_SHOT, VoteOptions
from raykb.vote.voter import Voter
from raykb.vote.zero_shot import Classes, Wording

_BALLOTS_REFRESHED = 8  # Besides the default. The others are made again when next asked for.
_WAITING_REQUESTS = 32
_BUSY = "Other requests are waiting for a new vote or k to be calibrated. Try again shortly."
_MUCH = 0.02  # Of the samples.
_LULL = 60.0  # Seconds, at most. A bank of under a million waits less.
_LULL_A_SAMPLE = _LULL / 10**6

_Key = tuple[object, str, int]  # The bank with its encoder, the vote and k.


class Voters:
    def __init__(self, follower: VersionWatcher) -> None:
        self._follower = follower
        self._calibrations: dict[_Key, tuple[int, Calibration | None]] = {}  # With their version.
        self._classes: dict[object, Classes] = {}
        self._naming = asyncio.Lock()
        # Any client can ask for a new k, so the default vote never waits in that line.
        self._default_turn, self._others_turn = asyncio.Lock(), asyncio.Lock()
        self._waiting = Quota(_WAITING_REQUESTS, _BUSY)
        # One for each line, and one for refreshing.
        self._threads = ThreadPoolExecutor(3)
        self._refreshing = asyncio.create_task(self._refresh())

    async def get(self, view: View, vote_options: VoteOptions) -> Voter:
        """Waits only for the first calibration of a vote."""
        key = _key(view, vote_options)
        if key not in self._calibrations:
            await self._calibrate_first(view, vote_options)
        self._calibrations[key] = latest = self._calibrations.pop(key)  # Now the last used.
        return replace(await self._uncalibrated(view, vote_options), calibration=latest[1])

    def version_of(self, view: View, vote_options: VoteOptions) -> int | None:
        return self._calibrations.get(_key(view, vote_options), (None,))[0]

    async def _uncalibrated(self, view: View, vote_options: VoteOptions) -> Voter:
        voter = replace(view.voter, options=vote_options)
        if vote_options.vote != ZERO_SHOT:
            return voter
        text.check_reads_text(view.bank.fingerprint)
        key = view.bank.fingerprint, frozenset(labels := voter.moments.counts)
        async with self._naming:
            if not (classes := self._classes.get(key)):
                encode = view.fleet.encode_texts
                classes = await asyncio.to_thread(Wording().classes, labels, encode)
                self._classes = {key: classes}
        return replace(voter, classes=classes)

    async def _calibrate_first(self, view: View, vote_options: VoteOptions) -> None:
        key = _key(view, vote_options)
        is_default = key == _key(view, VoteOptions.of())
        with self._waiting.hold(0 if is_default else 1):
            async with self._default_turn if is_default else self._others_turn:
                if key not in self._calibrations:
                    await self._calibrate(view, vote_options)

    async def _calibrate(self, view: View, vote_options: VoteOptions) -> None:
        voter = await self._uncalibrated(view, vote_options)
        if _key(view, vote_options) in self._calibrations:  # So no request is waiting for this one.
            voter = replace(voter, sharded=self._follower.giving_way(voter.sharded))
        voter = await asyncio.wrap_future(self._threads.submit(voter.calibrated))
        self._calibrations[_key(view, vote_options)] = view.bank.version, voter.calibration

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
        served, _, _ = default = _key(view, VoteOptions.of())
        others = [key for key in self._calibrations if key[0] == served and key != default]
        kept = [default, *others[-_BALLOTS_REFRESHED:]]
        self._calibrations = {
            key: (version, calibration)
            for key, (version, calibration) in self._calibrations.items()
            if key in kept or (key[0] == served and version == view.bank.version)
        }
        if default not in self._calibrations:
            await self._calibrate_first(view, VoteOptions.of())
        for _, vote, k in kept:
            if self.version_of(view, vote_options := VoteOptions.of(vote, k)) != view.bank.version:
                await self._calibrate(view, vote_options)


def _key(view: View, vote_options: VoteOptions) -> _Key:
    return (view.bank.origin, view.bank.fingerprint), vote_options.vote, vote_options.k
