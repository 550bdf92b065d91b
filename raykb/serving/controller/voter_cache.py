"""A server's voters. Labels follow an edit at once, and calibrations catch up in the background."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from raykb.encoders import text
from raykb.errors import RaykbError
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.controller.view import View
from raykb.serving.load import Quota
from raykb.shards.client import Scope, ShardCall, ShardClient, T
from raykb.vote.calibration import Calibration
from raykb.vote.options import ZERO_SHOT, VoteOptions
from raykb.vote.voter import Voter
from raykb.vote.zero_shot import Classes, Wording

_MOST_REFRESHED = 8  # Calibrations besides the default. Others are made again when next asked for.
_MOST_WAITING_REQUESTS = 32
_BUSY = "Other requests are waiting for a new vote or k to be calibrated. Try again shortly."
_LARGE_CHANGE = 0.02  # As a share of the samples.
# A refresh waits this long on a bank of a million samples or more, and less on a smaller one.
_LONGEST_WAIT_SECONDS = 60.0
_WAIT_SECONDS_PER_SAMPLE = _LONGEST_WAIT_SECONDS / 10**6
_GIVE_WAY_SECONDS = 4.0


class _Key(NamedTuple):
    bank: object  # Its origin and its encoder.
    vote: str
    k: int

    @classmethod
    def of(cls, view: View, options: VoteOptions) -> "_Key":
        return cls((view.bank.origin, view.bank.fingerprint), options.vote, options.k)


class _Entry(NamedTuple):
    version: int  # The version that it was made on.
    calibration: Calibration | None


@dataclass(frozen=True)
class _BackgroundClient:
    """Holds each call to the shards back for a few seconds while the bank is changing."""

    client: ShardClient
    watcher: VersionWatcher

    def map(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        deadline = time.monotonic() + _GIVE_WAY_SECONDS
        while time.monotonic() < min(deadline, self.watcher.last_move + _GIVE_WAY_SECONDS / 2):
            time.sleep(0.05)
        return self.client.map(scope, call)


class VoterCache:
    """Gives a voter for any vote and k, with the latest calibration that was made for them."""

    def __init__(self, watcher: VersionWatcher) -> None:
        self._watcher = watcher
        self._entries: dict[_Key, _Entry] = {}  # The least recently used first.
        self._text_classes: dict[object, Classes] = {}  # For the latest labels only.
        self._text_lock = asyncio.Lock()
        # Any client can ask for a new k, so the default vote has a queue of its own.
        self._default_queue, self._other_queue = asyncio.Lock(), asyncio.Lock()
        self._waiting = Quota(_MOST_WAITING_REQUESTS, _BUSY)
        self._threads = ThreadPoolExecutor(3)  # One for each queue, and one for refreshing.
        self._refreshing = asyncio.create_task(self._refresh_forever())

    async def get(self, view: View, options: VoteOptions) -> Voter:
        """Waits only if this vote and k have no calibration yet."""
        key = _Key.of(view, options)
        if key not in self._entries:
            await self._calibrate_first(view, options)
        entry = self._entries.pop(key)
        self._entries[key] = entry  # It is now the most recently used.
        return replace(await self._uncalibrated(view, options), calibration=entry.calibration)

    def calibrated_at(self, view: View, options: VoteOptions) -> int | None:
        """The version that the calibration for these options was made on, if there is one."""
        entry = self._entries.get(_Key.of(view, options))
        return entry.version if entry else None

    async def _uncalibrated(self, view: View, options: VoteOptions) -> Voter:
        voter = replace(view.voter, options=options)
        if options.vote != ZERO_SHOT:
            return voter
        text.check_reads_text(view.bank.fingerprint)
        labels = voter.moments.counts
        key = view.bank.fingerprint, frozenset(labels), frozenset(voter.texts.descriptions.items())
        async with self._text_lock:
            classes = self._text_classes.get(key)
            if not classes:
                encode = view.fleet.encode_texts
                classes = await asyncio.to_thread(Wording().classes, labels, encode, voter.texts)
                self._text_classes = {key: classes}
        return replace(voter, classes=classes)

    async def _calibrate_first(self, view: View, options: VoteOptions) -> None:
        key = _Key.of(view, options)
        is_default = key == _Key.of(view, VoteOptions.of())
        with self._waiting.hold(0 if is_default else 1):
            async with self._default_queue if is_default else self._other_queue:
                if key not in self._entries:
                    await self._calibrate(view, options)

    async def _calibrate(self, view: View, options: VoteOptions) -> None:
        key = _Key.of(view, options)
        voter = await self._uncalibrated(view, options)
        if key in self._entries:  # Then no request is waiting for the new one.
            client = _BackgroundClient(voter.sharded.client, self._watcher)
            voter = replace(voter, sharded=replace(voter.sharded, client=client))
        voter = await asyncio.wrap_future(self._threads.submit(voter.calibrated))
        self._entries[key] = _Entry(view.bank.version, voter.calibration)

    async def _refresh_forever(self) -> None:
        """Calibrates again soon after a large change.

        A few edits barely matter, so after those it waits until the bank has been quiet a while.
        """
        calibrated: Counter[str] = Counter()  # The sizes of the classes at the last refresh.
        version, changed_at, refreshed_at = 0, 0.0, 0.0
        while True:
            try:
                with contextlib.suppress(RaykbError), self._watcher.lease() as view:
                    if view.bank.version != version:
                        version, changed_at = view.bank.version, time.monotonic()
                    change = (view.labels - calibrated).total() + (calibrated - view.labels).total()
                    is_large = change > _LARGE_CHANGE * calibrated.total()
                    wait = min(_LONGEST_WAIT_SECONDS, _WAIT_SECONDS_PER_SAMPLE * calibrated.total())
                    if time.monotonic() > (refreshed_at if is_large else changed_at) + wait:
                        await self._refresh(view)
                        calibrated, refreshed_at = view.labels, time.monotonic()
            except Exception:  # The last calibration stays in use.
                logging.getLogger("ray.serve").exception("Can't calibrate.")
            await asyncio.sleep(0.25)

    async def _refresh(self, view: View) -> None:
        """Brings the default and the last used up to date, and forgets other outdated ones."""
        default = _Key.of(view, VoteOptions.of())
        others = [key for key in self._entries if key.bank == default.bank and key != default]
        refreshed = [default, *others[-_MOST_REFRESHED:]]
        self._entries = {
            key: entry
            for key, entry in self._entries.items()
            if key in refreshed or (key.bank == default.bank and entry.version == view.bank.version)
        }
        if default not in self._entries:
            await self._calibrate_first(view, VoteOptions.of())
        for key in refreshed:
            options = VoteOptions.of(key.vote, key.k)
            if self.calibrated_at(view, options) != view.bank.version:
                await self._calibrate(view, options)
