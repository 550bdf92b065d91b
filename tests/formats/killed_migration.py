"""Migrates a bank, and is killed just before the given call: killed_migration.py BANK STEP N."""

import itertools
import os
import signal
import sys

from raykb.bank import columns, commits, migration, settings
from raykb.bank.snapshot import Snapshot

STEPS = {
    "write columns": (columns, "write"),
    "write settings": (settings, "write"),
    "commit": (commits, "commit"),
    "open the new version": (Snapshot, "followed_by"),
}

if __name__ == "__main__":
    address, step, fatal_call = sys.argv[1:]
    owner, name = STEPS[step]
    original, calls = getattr(owner, name), itertools.count(1)

    def dying(*arguments, **options):
        if next(calls) == int(fatal_call):
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    setattr(owner, name, dying)
    migration.migrated(Snapshot.open(address))
