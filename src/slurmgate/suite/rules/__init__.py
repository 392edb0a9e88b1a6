"""What makes a suite wrong, or doubtful, although each of its values is right."""
