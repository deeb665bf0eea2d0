"""Builds stand-ins for the CPU library, and runs tests on them in another interpreter."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CSRC = ROOT / "csrc"
TORCH = Path(find_spec("torch").origin).parent
FLAGS = ["-std=c++17", "-DTORCH_TARGET_VERSION=0x020a000000000000", "-O1", "-fPIC", "-Wno-psabi"]
SANITIZE = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-g1"]
# The tests that run kernels. Tracing and argument checks are the same on any library.
KERNEL_TESTS = [
    "tests/ops",
    "-m",
    "not slow",
    "-k",
    "not (opcheck or compile or export or onnx or bad_arguments)",
]


def build(folder, sources, csrc=CSRC):
    """Bring the library in `folder` up to date. `sources` maps each file to its own compiler flags."""
    compiler = "ccache g++" if shutil.which("ccache") else "g++"
    flags = shlex.join([*FLAGS, "-fvisibility=hidden", f"-I{csrc}", f"-isystem{TORCH / 'include'}"])
    link = shlex.join(["-Wl,-Bsymbolic-functions", f"-L{TORCH / 'lib'}", "-ltorch_cpu"])
    lines = [
        "rule compile",
        f"  command = {compiler} {flags} $own -MMD -MF $out.d -x c++ -c $in -o $out",
        "  description = $in\n  depfile = $out.d\n  deps = gcc",
        f"rule link\n  command = g++ -shared $in {link} -o $out\n  description = $out",
    ]
    objects = {source: f"{source.parent.name}/{source.name}.o" for source in sources}
    for source, own in sources.items():
        lines.append(f"build {objects[source]}: compile {str(source).replace(' ', '$ ')}")
        lines.append(f"  own = {shlex.join(own)}")
    lines.append(f"build _cpu_baseline.abi3.so: link {' '.join(objects.values())}\n")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.ninja").write_text("\n".join(lines))
    ninja = shutil.which("ninja") or Path(sys.executable).with_name("ninja")
    subprocess.run(
        [ninja, "--quiet", f"-j{os.environ.get('MAX_JOBS', os.cpu_count())}"], cwd=folder, check=True
    )
    return folder


def sanitizer_environment():
    # Python has no sanitizers of its own. They follow C++ exceptions only if libstdc++ is loaded with them.
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libubsan.so", "libstdc++.so")
    ]
    return {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:abort_on_error=1"
        # An absurd size must fail as it does without the sanitizer: with an exception.
        ":allocator_may_return_null=1:max_allocation_size_mb=4096",
        "UBSAN_OPTIONS": "abort_on_error=1",  # Python then prints which test was running.
    }


def run_pytest(arguments, environment, **options):
    """Run pytest on the CPU alone. It leaves stderr uncaptured, or a crash would swallow its own report."""
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment, **options
    )
