"""What an `add` did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from raykb import limits
from raykb.bank.similar_labels import SimilarLabel
from raykb.errors import RaykbError

_SUFFIXES_NAMED = 10


@dataclass
class AddResult:
    version: int = 0
    added: int = 0
    unchanged: int = 0
    relabelled: int = 0
    replaced: int = 0
    moved: int = 0
    duplicates: int = 0
    overridden: int = 0
    pruned: int = 0
    encoded: int = 0
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    rejected: list[dict[str, str]] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)  # Of the images and vectors found.
    passed_over: Counter[str] = field(
        default_factory=Counter
    )  # Files that are no image, by suffix.
    similar_labels: list[SimilarLabel] = field(default_factory=list)
    not_carried_over: list[dict[str, str]] = field(default_factory=list)
    moved_sources: list[dict[str, str]] = field(default_factory=list)
    absent_sources: list[dict[str, Any]] = field(default_factory=list)

    def count(self, outcomes: Counter[str]) -> None:
        for name, number in outcomes.items():
            setattr(self, name, getattr(self, name) + number)

    def update(self, part: "AddResult") -> None:
        """Adds what a worker counted in one batch, or in one part of the listing."""
        self.unchanged += part.unchanged
        self.overridden += part.overridden
        self.duplicates += part.duplicates
        self.encoded += part.encoded
        self.conflicts += part.conflicts
        self.rejected += part.rejected
        self.labels.update(part.labels)
        self.passed_over.update(part.passed_over)

    def resumed(self) -> "AddResult":
        """For a run that starts over, and will find what it has stored so far unchanged.

        Those rows are counted already, so `unchanged` starts that far below zero.
        """
        stored = self.added + self.relabelled + self.moved + self.duplicates
        return replace(
            self,
            unchanged=-stored,
            overridden=0,
            conflicts=[],
            rejected=[],
            labels=Counter(),
            passed_over=Counter(),
        )

    def check_rejections(
        self, sources: Sequence[str], kept: str = "The usable ones are in the bank. "
    ) -> None:
        usable, rejected = self.labels.total(), len(self.rejected)
        example = "{uri}: {reason}".format(**self.rejected[0]) if rejected else ""
        if not usable:
            hint = "A source is a folder of images, a manifest, a .parquet file or a .tar shard."
            why = f"All {rejected:,} were rejected, such as {example}" if rejected else hint
            why = f"{self.passed_over_text()} {why}".lstrip()
            raise RaykbError(f"Found no usable image in {', '.join(sources[:3])}. {why}")
        share = rejected / (rejected + usable)
        if rejected > limits.REJECTED_FILES and share > limits.REJECTED_SHARE:
            raise RaykbError(
                f"{rejected:,} files ({share:.0%}) were rejected, such as {example}\n"
                f"{kept}Mend or remove the rejected ones, and repeat."
            )

    def passed_over_text(self) -> str:
        """A sentence on the files that were not read, or nothing."""
        if not (total := self.passed_over.total()):
            return ""
        kinds = [
            f"{count:,} {suffix or 'without a suffix'}"
            for suffix, count in self.passed_over.most_common(_SUFFIXES_NAMED)
        ]
        kinds += ["and others"] * (len(self.passed_over) > _SUFFIXES_NAMED)
        files = "1 file" if total == 1 else f"{total:,} files"
        return f"Passed over {files} that raykb does not read as images: {', '.join(kinds)}."

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "labels": dict(sorted(self.labels.items())),
            "passed_over": dict(sorted(self.passed_over.items())),
            "similar_labels": [asdict(each) for each in self.similar_labels],
        }
