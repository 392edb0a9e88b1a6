"""Commands that read what runs left, or compare runs."""
