"""The paper's tables beside raykb's, for the data sets at hand. Runs alone or as a Ray job."""

from raykb.cli import run_alone
from raykb.cli.reproducing import reproduce

if __name__ == "__main__":
    run_alone(reproduce)
