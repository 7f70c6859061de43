"""Posteriors of any log-density of a flat vector. Nothing here knows what the vector means.

A log-density is a `jax.tree_util.Partial` of a module-level function, so that its data are
arguments of the compiled programs and new data do not recompile. Call everything in float64.
"""
