"""`raykb eval` as a Ray job, with the same arguments."""

import sys

from raykb.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
