"""The same as `mmrot-ops train`."""

import sys

from mmrot_ops.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
