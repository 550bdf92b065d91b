"""The paper's Figures 3 and 4 on every fourth test vector, as SVG files and as numbers."""

import argparse
import tempfile
from pathlib import Path

from raykb.analysis import curves, plots
from raykb.pipelines.classifier import Classifier
from raykb.vote.options import VoteOptions
from raykb.vote.voter import Voter
from raykb.workflows.scratch_banks import ScratchBanks, queries_of, sharded_bank_of

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path, help="a folder with train.parquet and test.parquet")
    parser.add_argument("out", type=Path, help="a folder for the plots")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        banks = ScratchBanks(Path(scratch), "none", engine="local")
        train, test = (
            banks.encode(s, arguments.vectors / f"{s}.parquet") for s in ("train", "test")
        )
        classifier = Classifier(Voter.of(sharded_bank_of(train), VoteOptions.of()))
        queries = queries_of(test)[::4]
        by_k, by_size = (
            curves.against_k(classifier, queries),
            curves.against_size(classifier, queries),
        )
    print(by_k, by_size, sep="\n")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for title, svg in plots.of_curves(by_k, by_size, train.fingerprint.dimension).items():
        (arguments.out / f"{title.lower().replace(' ', '-')}.svg").write_bytes(svg)
