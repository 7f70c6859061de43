"""What a model's parameters say about the population, and how surely."""
