"""The array functions behind unmasking, for use under `jax.jit` and `jax.vmap`."""
