"""Time every op beside its peers. The same as `mmrot-ops benchmark`."""

import sys

from mmrot_ops.benchmark import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
