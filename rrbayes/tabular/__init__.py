"""Users' tables: reading their columns, and turning formulas into model matrices."""
