"""The studies of Thiry's slides beside raykb's figures. Runs alone or as a Ray job."""

from raykb.cli import run_alone
from raykb.cli.reproducing import patch_studies

if __name__ == "__main__":
    run_alone(patch_studies)
