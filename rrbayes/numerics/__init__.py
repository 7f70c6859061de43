"""Newton's method and small linear algebra, for any function of an array."""
