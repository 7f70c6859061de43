"""How a true value becomes a report: designs, scrambles and the user's own channels."""
