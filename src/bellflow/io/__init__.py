"""Environments, users' functions and the run folder. Input is checked here."""
