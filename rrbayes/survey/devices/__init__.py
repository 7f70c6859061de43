"""Randomizing devices: what each hidden state answers, and how answers are recorded."""
