"""Reports: one module per output, each made from the manifest and the records alone."""
