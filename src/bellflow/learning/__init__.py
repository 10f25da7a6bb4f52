"""The learning rules: pure functions of arrays, with no files and no environment."""
