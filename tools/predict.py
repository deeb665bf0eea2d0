"""The same as `mmrot-ops predict`."""

import sys

from mmrot_ops.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
