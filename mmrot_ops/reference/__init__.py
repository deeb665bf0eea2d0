"""Every op in plain torch, written from its definition. Each has its op's name and arguments."""
