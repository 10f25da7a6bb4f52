"""Users' logs: reading them in any format into one dataset type, and writing them. No JAX is imported."""
