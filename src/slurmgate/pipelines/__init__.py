"""The starter suite and the CI pipelines that `slurmgate init` writes."""
