"""Keeps a server on the latest version of its bank, or on the version that a tag names."""

import asyncio
import contextlib
import contextvars
import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from raykb.bank import versions
from raykb.bank.class_texts import ClassTexts
from raykb.bank.index import search_params
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError, StorageError, UnavailableError
from raykb.serving.controller.view import View
from raykb.serving.fleet import Deployer, Fleet
from raykb.serving.metrics import Metrics
from raykb.serving.settings import Settings
from raykb.shards.client import Scope
from raykb.shards.parts import bytes_in_memory
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote.options import VoteOptions
from raykb.vote.voter import Voter

_POLL_SECONDS = 0.25
_POLLS_BETWEEN_REOPENINGS = 20
_RETRY_SECONDS = 3.0  # Between polls while the server is behind.
_CATCH_UP_SECONDS = 60

T = TypeVar("T")


class VersionWatcher:
    """Polls the bank, and publishes a new `View` once every shard has loaded a new version."""

    def __init__(self, settings: Settings, deployer: Deployer[Any], metrics: Metrics) -> None:
        self.settings = settings
        self.last_move = 0.0  # When it last began to move to a version, by `time.monotonic`.
        self._deployer = deployer
        self._metrics = metrics
        self._view: View | None = None
        self._leases: Counter[Fleet] = Counter()
        self._behind: dict[str, Any] | None = None  # The version that it could not reach, and why.
        self._waiters: list[asyncio.Future[None]] = []  # Each is set after the next poll.
        self._poll_now = asyncio.Event()
        self._retiring: set[asyncio.Task[None]] = set()
        self._pinging: asyncio.Task[bool] | None = None
        self.started = asyncio.create_task(self._start())
        self._polling = asyncio.create_task(self._poll_forever())

    @property
    def view(self) -> View:
        if not self._view:
            raise UnavailableError("The shards are still loading.")
        return self._view

    @contextlib.contextmanager
    def lease(self) -> Iterator[View]:
        """The current view, whose fleet stays up until the caller is done with it."""
        view = self.view
        self._leases[view.fleet] += 1
        try:
            yield view
        finally:
            self._leases[view.fleet] -= 1

    async def is_healthy(self) -> bool:
        """Anyone may ask, without a token, so those who ask at once share one round of pings."""

        async def ping() -> bool:
            with self.lease() as view:
                return await view.fleet.is_healthy()

        if not self._pinging or self._pinging.done():
            # In the first caller's context, Serve would cancel the pings if that caller left.
            self._pinging = asyncio.create_task(ping(), context=contextvars.Context())
        return await asyncio.shield(self._pinging)

    async def catch_up(self) -> None:
        """Returns once the server has moved to what the bank holds now, or has failed to."""
        polled = asyncio.get_running_loop().create_future()
        self._waiters.append(polled)
        self._poll_now.set()
        await asyncio.wait([polled], timeout=_CATCH_UP_SECONDS)

    async def read(self, action: Callable[[Snapshot], T]) -> T:
        """Runs an action on the served version, or on the next if a purge has just erased it."""
        try:
            return await asyncio.to_thread(action, self.view.bank)
        except StorageError:
            await self.catch_up()
            return await asyncio.to_thread(action, self.view.bank)

    def info(self) -> dict[str, Any]:
        """What `raykb info` says of the served version, and how it is served."""
        view = self.view
        index = view.bank.settings.index
        shards = [
            {
                "rows": shard.labels.total(),
                "bytes_held": shard.bytes_held,
                "bytes_read": shard.bytes_read,
            }
            for shard in view.shards
        ]
        return view.bank.summary(view.labels) | {
            "index": index and vars(index),
            "shards": shards,
            "replicas": view.fleet.replicas,
            "behind": self._behind,
            "name": os.path.basename(self.settings.bank),
            "at": self.settings.at,
        }

    async def stop(self) -> None:
        self._polling.cancel()
        if self._view:
            await asyncio.to_thread(self._deployer.delete, self._view.fleet)

    async def _start(self) -> None:
        await asyncio.to_thread(self._deployer.delete_orphans)
        await self._move_to(await asyncio.to_thread(self._target, reopen=True))

    def _target(self, *, reopen: bool) -> Snapshot:
        """The version that should be served now."""
        # A bank that was deleted and made again is noticed only by opening it anew.
        bank = Snapshot.open(self.settings.bank) if reopen else self.view.bank
        return bank.latest() if self.settings.at is None else versions.find(bank, self.settings.at)

    async def _poll_forever(self) -> None:
        await asyncio.wait([self.started])
        for number in itertools.count():
            waiters, self._waiters = self._waiters, []
            self._poll_now.clear()
            await self._poll(reopen=bool(self._behind) or number % _POLLS_BETWEEN_REOPENINGS == 0)
            if view := self._view:
                is_behind = bool(self._behind)
                self._metrics.set_served(view.bank.version, view.shards, is_behind=is_behind)
            for waiter in waiters:
                waiter.set_result(None)
            with contextlib.suppress(TimeoutError):
                pause = _RETRY_SECONDS if self._behind else _POLL_SECONDS
                await asyncio.wait_for(self._poll_now.wait(), pause)

    async def _poll(self, *, reopen: bool) -> None:
        """Moves to the version that should be served, or records why it can't."""
        target = None
        try:
            if not self._view:
                await self._start()
            target = await asyncio.to_thread(self._target, reopen=reopen)
            served = self.view.bank
            if (target.origin, target.version) != (served.origin, served.version):
                self.last_move = time.monotonic()
                await self._move_to(target)
            self._behind = None
        except Exception as error:  # Whatever happened, the last version can still be served.
            if not isinstance(error, RaykbError):
                logging.getLogger("ray.serve").exception("Can't follow the bank.")
            self._behind = {"latest_version": target and target.version, "reason": str(error)}

    async def _move_to(self, bank: Snapshot) -> None:
        old_fleet = self._view.fleet if self._view else None
        bank_bytes = await asyncio.to_thread(bytes_in_memory, bank)
        fleet = old_fleet
        if not fleet or not self._fleet_suits(bank, bank_bytes):
            fleet = await asyncio.to_thread(self._deployer.deploy, bank, bank_bytes, old_fleet)
        try:
            self._view = await _load_view(bank, fleet)
        except Exception:
            self._retire(fleet, keep=old_fleet)
            raise
        if old_fleet:
            self._retire(old_fleet, keep=fleet)

    def _fleet_suits(self, bank: Snapshot, bank_bytes: int) -> bool:
        """Whether the current fleet can serve that version too."""
        served = self.view.bank
        is_same_bank = (bank.origin, bank.fingerprint) == (served.origin, served.fingerprint)
        return is_same_bank and self.view.fleet.has_room_for(bank_bytes)

    def _retire(self, fleet: Fleet, *, keep: Fleet | None) -> None:
        """Stops a fleet in the background, once no request is using it."""

        async def delete_when_unused() -> None:
            while self._leases[fleet]:
                await asyncio.sleep(0.1)
            del self._leases[fleet]
            await asyncio.to_thread(self._deployer.delete, fleet, keep=keep)

        if fleet is not keep:
            task = asyncio.create_task(delete_when_unused())
            self._retiring.add(task)
            task.add_done_callback(self._retiring.discard)


async def _load_view(bank: Snapshot, fleet: Fleet) -> View:
    params = await asyncio.to_thread(search_params, bank)
    shards = await fleet.load(bank.version, params)
    labels = sum((shard.labels for shard in shards), Counter[str]())
    sharded = ShardedBank(fleet, Scope(bank.version), params)
    texts = await asyncio.to_thread(ClassTexts.of, bank)
    voter = await asyncio.to_thread(Voter.of, sharded, VoteOptions.of(), texts) if labels else None
    return View(bank, fleet, shards, labels, voter)
