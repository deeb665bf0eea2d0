"""`nn.Module` forms of the ops. They need torch alone."""
