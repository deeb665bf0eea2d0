collect_ignore = ["mmrotate0"]  # test_stacks.py runs these inside that stack.
