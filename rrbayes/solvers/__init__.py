"""Maximising the likelihood by EM, and judging the maximum. Arrays only."""
