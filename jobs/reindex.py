"""`raykb reindex` as a Ray job, with the same arguments."""

import sys

from raykb.cli import main

if __name__ == "__main__":
    main(["reindex", *sys.argv[1:]])
