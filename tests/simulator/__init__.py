"""Runs slurmgate's real commands on a seeded clock, scheduler, link and disk. See docs/simulator.md."""
