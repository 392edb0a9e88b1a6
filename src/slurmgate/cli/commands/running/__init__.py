"""Commands that start jobs, follow them and end them."""
