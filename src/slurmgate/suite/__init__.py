"""Reads and validates the suite, keeping the line of everything that a person wrote."""
