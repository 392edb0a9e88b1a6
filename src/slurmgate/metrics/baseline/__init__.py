"""Committed files of expected values: their form, checking against one, and making one from runs."""
