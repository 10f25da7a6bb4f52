"""The training loop, and where its data comes from."""
