"""The `mmrot-ops` command. Each subcommand imports what it needs only when it runs."""

import argparse
import io
import sys
from collections.abc import Sequence

from . import __version__
from .commands import benchmark, doctor, export, inspect, predict, test, train
from .commands.common import EXTRAS
from .commands.config_errors import explain
from .errors import InputError, missing_extra

_COMMANDS = (train, test, predict, export, inspect, doctor, benchmark)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names of files and classes may be in any script.
    if argv[:1] == ["benchmark"]:
        return benchmark.run(argv[1:])
    arguments = vars(_parse(argv))
    command, run = argv[0], arguments.pop("run")
    arguments.pop("local_rank", None)
    try:
        return run(**arguments)
    except ModuleNotFoundError as error:
        # mmengine reports a config's missing base in words alone.
        missing = error.name or str(error).split()[0]
        extra = next((name for name, packages in EXTRAS.items() if missing in packages), None)
        if extra is None:
            raise
        message = missing_extra(missing, extra)
    except InputError as error:
        message = str(error)
    except (KeyError, TypeError) as error:
        if not (message := explain(error) or ""):
            raise
    except OSError as error:
        if error.filename is None:
            raise
        message = f"{error.filename}: {error.strerror}"
    except KeyboardInterrupt:
        return 130
    print(f"mmrot-ops {command}: error: {message}", file=sys.stderr)
    return 1


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "mmrot-ops", description="Train, score and run rotated object detectors."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        name, summary = command.__name__.rpartition(".")[2], command.__doc__
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)
    if argv and argv[0] in subparsers.choices:
        # A plain parse would give up on the optional CONFIG at the first option that it meets.
        return subparsers.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


if __name__ == "__main__":
    sys.exit(main())
