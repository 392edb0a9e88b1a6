"""Evidence in, an error or a success out."""
