"""The tables and examples of the two papers."""
