"""Run tests on the emulated CUDA kernels. Arguments that are not listed here go to pytest."""

import argparse
import sys

from tests import emulator

parser = argparse.ArgumentParser("python -m tests.emulator", description=__doc__, allow_abbrev=False)
parser.add_argument("--only", default="", metavar="A,B", help="folders of csrc/ops (default: all)")
parser.add_argument("--sanitize", action="store_true", help="use AddressSanitizer and UBSan")
options, arguments = parser.parse_known_args()
library = emulator.build(list(filter(None, options.only.split(","))), options.sanitize)
sys.exit(emulator.run_pytest(library, arguments or ["tests/ops"], options.sanitize).returncode)
