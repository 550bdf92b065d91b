"""`raykb classify` as a Ray job, with the same arguments."""

import sys

from raykb.cli import main

if __name__ == "__main__":
    main(["classify", *sys.argv[1:]])
