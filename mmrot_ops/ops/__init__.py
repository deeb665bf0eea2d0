"""The operators as functions. They need torch alone."""
