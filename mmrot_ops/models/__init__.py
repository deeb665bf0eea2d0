"""The types that configs name. Importing this registers them."""
