"""What a caller asks of a bank: which version, about which queries, and with which options."""

from typing import Any, NamedTuple

from raykb.bank import versions
from raykb.bank.snapshot import Snapshot
from raykb.bank.versions import Version
from raykb.execution.engines import Engines
from raykb.io import storage
from raykb.io.storage import PathLike
from raykb.pipelines.classify import ClassifyOptions
from raykb.pipelines.queries import Queries, queries_of
from raykb.sources import SourceOptions


class Question(NamedTuple):
    bank: Snapshot
    queries: Queries
    options: ClassifyOptions

    @classmethod
    def of(
        cls,
        address: str,
        queries: Any,
        engines: Engines,
        *,
        at: Version | None = None,
        path_column: str | None = None,
        images: PathLike | None = None,
        **vote_options: Any,
    ) -> "Question":
        """Takes the options of `Bank.classify_each`, but for `out` and `report`."""
        if "group_by" in vote_options:
            raise TypeError("group_by is an option of eval, not of classify.")
        options = ClassifyOptions.of(**vote_options)
        bank = versions.find(Snapshot.open(address), at)
        source_options = SourceOptions(
            labelled=False, path_column=path_column, images=storage.resolve_optional(images)
        )
        return cls(bank, queries_of(queries, source_options, bank.fingerprint, engines), options)
