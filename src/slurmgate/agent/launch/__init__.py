"""Starting a step's or a service's command on its nodes, and counting its ranks."""
