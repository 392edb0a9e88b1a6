"""Finding the first bad image or commit."""
