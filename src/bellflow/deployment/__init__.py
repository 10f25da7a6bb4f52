"""A trained run in use: its policy, its model and its simulator."""
