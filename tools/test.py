"""The same as `mmrot-ops test`."""

import sys

from mmrot_ops.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
