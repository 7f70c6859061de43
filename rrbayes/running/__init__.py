"""How JAX programs are run: their precision, their keeping, progress and interruption."""
