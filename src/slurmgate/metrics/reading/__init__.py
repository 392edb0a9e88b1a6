"""Finding a try's files, and reading them as text, tables, JSON or matches of a pattern."""
