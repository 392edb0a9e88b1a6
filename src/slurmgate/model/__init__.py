"""The shapes that slurmgate stores and passes between its layers."""
