"""Train and test a model. The same as `recbole-cdsr train`."""

import sys

from recbole_cdsr.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
