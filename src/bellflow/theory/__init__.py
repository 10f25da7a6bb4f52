"""The paper's bounds, corrected and sharpened, with distances, intervals and exactly solvable systems.

NumPy float64 throughout; nothing here imports JAX. docs/theory.md gives the notation.
"""
