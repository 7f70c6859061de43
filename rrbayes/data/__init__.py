"""Users' tables: their columns, the formulas that read them, and how they were sampled."""
