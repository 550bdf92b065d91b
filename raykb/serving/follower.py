"""Keeps a server on the latest version of its bank, or of a tag, that it has room for."""

import asyncio
import contextlib
import contextvars
import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from raykb.bank import versions
from raykb.bank.index import Setting, search_params
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError, StorageError, UnavailableError
from raykb.execution import placement
from raykb.serving import fleet as fleets
from raykb.serving.fleet import Fleet
from raykb.serving.metrics import Metrics
from raykb.serving.settings import Settings
from raykb.shards.client import Scope, ShardCall, ShardClient
from raykb.shards.parts import ShardStatus, bytes_in_memory
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote.options import VoteOptions
from raykb.vote.voter import Voter

_POLL_SECONDS = 0.25
_POLLS_A_REOPENING = 20
_RETRY_SECONDS = 3.0
_CATCH_UP_SECONDS = 60
_GIVE_WAY_SECONDS = 4.0

T = TypeVar("T")


@dataclass(frozen=True)
class View:
    """All that one answer may come from: one version, and the fleet that holds it."""

    bank: Snapshot
    fleet: Fleet
    holdings: list[ShardStatus]
    labels: Counter[str]
    filled: Voter | None

    @property
    def voter(self) -> Voter:
        if not self.filled:
            raise UnavailableError("The bank holds no samples.")
        return self.filled


@dataclass(frozen=True)
class _BackgroundClient:
    """Holds each call back for a few seconds if the server has just moved to a new version."""

    client: ShardClient
    last_move: Callable[[], float]

    def map(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        deadline = time.monotonic() + _GIVE_WAY_SECONDS
        while time.monotonic() < min(deadline, self.last_move() + _GIVE_WAY_SECONDS / 2):
            time.sleep(0.05)
        return self.client.map(scope, call)


class VersionWatcher:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings = settings
        self._metrics = metrics
        self._view: View | None = None
        self._users: Counter[Fleet] = Counter()
        self._behind: dict[str, Any] | None = None
        self._awaited: list[asyncio.Future[None]] = []  # Each is set after the next look.
        self._wanted = asyncio.Event()
        self._last_move = 0.0
        self._retiring: set[asyncio.Task[None]] = set()
        self._pinging: asyncio.Task[bool] | None = None
        self.started = asyncio.create_task(self._start())
        self._following = asyncio.create_task(self._follow())

    @property
    def view(self) -> View:
        if not self._view:
            raise UnavailableError("The shards are still loading.")
        return self._view

    @contextlib.contextmanager
    def lease(self) -> Iterator[View]:
        """The current view, whose fleet stays up until the caller is done with it."""
        view = self.view
        self._users[view.fleet] += 1
        try:
            yield view
        finally:
            self._users[view.fleet] -= 1

    async def is_whole(self) -> bool:
        """Anyone may ask, without a token, so those who ask at once share one round of pings."""

        async def ping() -> bool:
            with self.lease() as view:
                return await view.fleet.is_whole()

        if not self._pinging or self._pinging.done():
            # In the first caller's context, Serve would cancel the pings if that caller left.
            self._pinging = asyncio.create_task(ping(), context=contextvars.Context())
        return await asyncio.shield(self._pinging)

    def giving_way(self, sharded: ShardedBank) -> ShardedBank:
        """For background work, whose steps then wait a little while the bank is changing."""
        return replace(sharded, client=_BackgroundClient(sharded.client, lambda: self._last_move))

    async def catch_up(self) -> None:
        """Returns once the server has moved to what the bank holds now, or has failed to."""
        self._awaited.append(looked := asyncio.get_running_loop().create_future())
        self._wanted.set()
        await asyncio.wait([looked], timeout=_CATCH_UP_SECONDS)

    async def read(self, action: Callable[[Snapshot], T]) -> T:
        """Runs an action on the served version, and on the next if a purge has just taken it."""
        try:
            return await asyncio.to_thread(action, self.view.bank)
        except StorageError:
            await self.catch_up()
            return await asyncio.to_thread(action, self.view.bank)

    def info(self) -> dict[str, Any]:
        view = self.view
        shards = [
            {
                "rows": each.labels.total(),
                "bytes_held": each.bytes_held,
                "bytes_read": each.bytes_read,
            }
            for each in view.holdings
        ]
        serving = {"shards": shards, "replicas": view.fleet.layout.replicas, "behind": self._behind}
        names = {"name": os.path.basename(self.settings.bank), "at": self.settings.at}
        index = {"index": (setting := Setting.of(view.bank)) and vars(setting)}
        return view.bank.summary(view.labels) | index | serving | names

    async def stop(self) -> None:
        self._following.cancel()
        if self._view:
            await asyncio.to_thread(fleets.delete, self._view.fleet.names)

    async def _start(self) -> None:
        # A router that died left its fleet behind, and with it the memory that ours needs.
        if orphans := await asyncio.to_thread(fleets.deployed):
            await asyncio.to_thread(fleets.delete, orphans)
            await asyncio.sleep(1)  # For the nodes to report what was freed.
        await self._move_to(await asyncio.to_thread(self._target, reopen=True))

    def _target(self, reopen: bool) -> Snapshot:
        # Only opening it anew shows a bank that was deleted and made again.
        bank = Snapshot.open(self.settings.bank) if reopen else self.view.bank
        return bank.latest() if self.settings.at is None else versions.find(bank, self.settings.at)

    async def _follow(self) -> None:
        await asyncio.wait([self.started])
        for poll in itertools.count():
            latest, awaited, self._awaited = None, self._awaited, []
            self._wanted.clear()
            try:
                if not self._view:
                    await self._start()
                reopen = bool(self._behind) or not poll % _POLLS_A_REOPENING
                latest = await asyncio.to_thread(self._target, reopen)
                if (
                    latest.origin != self.view.bank.origin
                    or latest.version != self.view.bank.version
                ):
                    self._last_move = time.monotonic()
                    await self._move_to(latest)
                self._behind = None
            except Exception as error:  # Whatever happened, the last version can still be served.
                if not isinstance(error, RaykbError):
                    logging.getLogger("ray.serve").exception("Can't follow the bank.")
                self._behind = {"latest_version": latest and latest.version, "reason": str(error)}
            if self._view:
                self._metrics.show(self._view.bank.version, self._view.holdings, bool(self._behind))
            for looked in awaited:
                looked.set_result(None)
            with contextlib.suppress(TimeoutError):
                pause = _RETRY_SECONDS if self._behind else _POLL_SECONDS
                await asyncio.wait_for(self._wanted.wait(), pause)

    async def _move_to(self, bank: Snapshot) -> None:
        old = self._view.fleet if self._view else None
        size = await asyncio.to_thread(bytes_in_memory, bank)
        fleet = old
        if not fleet or not self._can_follow(bank, size):
            fleet = await asyncio.to_thread(self._deploy, bank, size, old)
        try:
            params = await asyncio.to_thread(search_params, bank)
            holdings = await fleet.load(bank.version, params)
            labels = sum((holding.labels for holding in holdings), Counter[str]())
            sharded = fleet.sharded(bank.version, params)
            voter = await asyncio.to_thread(Voter.of, sharded, VoteOptions.of()) if labels else None
        except Exception:
            self._retire(fleet, keep=old)
            raise
        self._view = View(bank, fleet, holdings, labels, voter)
        if old:
            self._retire(old, keep=fleet)

    def _can_follow(self, bank: Snapshot, size: int) -> bool:
        view = self.view
        same = (bank.origin, bank.fingerprint) == (view.bank.origin, view.fleet.fingerprint)
        return same and view.fleet.layout.holds(size)

    def _deploy(self, bank: Snapshot, size: int, old: Fleet | None) -> Fleet:
        settings = self.settings
        least = old.layout.shards + 1 if old and not old.layout.holds(size) else 1
        layout = placement.plan(
            size, placement.working_nodes(), settings.shards, settings.replicas, least
        )
        return Fleet.deploy(settings, bank, layout, old, self.started.get_loop())

    def _retire(self, fleet: Fleet, keep: Fleet | None) -> None:
        async def when_unused() -> None:
            while self._users[fleet]:
                await asyncio.sleep(0.1)
            del self._users[fleet]
            await asyncio.to_thread(fleets.delete, fleet.names - (keep.names if keep else set()))

        if fleet is not keep:
            self._retiring.add(task := asyncio.create_task(when_unused()))
            task.add_done_callback(self._retiring.discard)
