"""The adapter to Snakemake: starting it, what its rules ask of the plan, and what its scripts run in."""
