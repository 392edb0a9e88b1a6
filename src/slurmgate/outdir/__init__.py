"""A run's output folder: its layout, ledger, locks and status boards."""
