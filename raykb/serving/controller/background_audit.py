"""The audit behind the review queue. It works through the served shards, a batch at a time."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from raykb.analysis.audit import Auditor, Finding, worst_first
from raykb.bank import schema
from raykb.bank.rows import RowIndex
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.records import Location, Record
from raykb.serving.controller.version_watcher import VersionWatcher

_BATCH = 256


class BackgroundAudit:
    def __init__(self, watcher: VersionWatcher, index: RowIndex) -> None:
        self._watcher, self._index = watcher, index
        self._flagged: list[Finding] = []
        self._checked = 0
        self._state, self._error = "new", ""
        self._running: asyncio.Task[None] | None = None
        # A stopped audit still finishes its batch. With one thread, the next audit waits for that.
        self._thread = ThreadPoolExecutor(1)

    def start(self) -> None:
        if self._state != "running":
            self._flagged, self._checked, self._state, self._error = [], 0, "running", ""
            self._running = asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._running and self._running.cancel():
            self._state = "stopped"

    def progress(self) -> dict[str, Any]:
        samples = self._watcher.view.labels.total()
        counts = {"checked": min(self._checked, samples), "samples": samples}
        return {"audit": self._state, "reason": self._error or None} | counts

    async def open_findings(self) -> list[Finding]:
        """The findings that nobody has dealt with yet, the worst first.

        They are checked against the bank each time, so an edit removes one and an undo returns it.
        """
        flagged, classes = sorted(self._flagged, key=worst_first), self._watcher.view.labels

        def unsettled(bank: Snapshot) -> list[Finding]:
            stored = self._index.fetch(bank, [each.id for each in flagged]).values()
            settled = schema.KEPT, schema.REMOVED
            labels = {each.id: each.label for _, each in stored if each.decision not in settled}
            return [e for e in flagged if labels.get(e.id) == e.label and e.suggested in classes]

        return await self._watcher.read(unsettled)

    async def _run(self) -> None:
        after = ""
        try:
            while after := await self._check_batch(after):
                pass
            self._state = "done"
        except RaykbError as error:
            self._state, self._error = "stopped", str(error)

    async def _check_batch(self, after: str) -> str:
        """Checks the next samples by id. Returns the last one's id, or "" if none is left."""
        with self._watcher.lease() as view:
            probes = await asyncio.wrap_future(
                self._thread.submit(view.voter.sharded.probes, _BATCH, after)
            )
            if not probes:
                return ""
            samples = [
                Record(Location("", p.uri, label=p.label), p.id, vector=p.vector) for p in probes
            ]
            findings = await asyncio.wrap_future(self._thread.submit(Auditor(view.voter), samples))
        self._flagged += (finding for finding in findings if finding.flagged)
        self._checked += len(probes)
        return probes[-1].id
