"""From a try that has ended to its record."""
