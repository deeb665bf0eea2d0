"""A module per subcommand: its summary as the docstring, `add_arguments(parser)` and `run(...)`.

`run` imports what it needs, so that `--help` and `doctor` work without the extras.
"""
