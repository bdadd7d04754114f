"""The same as `perdure worker`."""

import sys

from perdure.cli import main

if __name__ == "__main__":
    main(["worker", *sys.argv[1:]])
