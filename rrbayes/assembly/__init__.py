"""From formulas, channels and a table to the arrays that every engine takes."""
