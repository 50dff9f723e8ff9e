"""From a config and sample sheets to a graph of jobs. Imports no torch: this is all that the Snakefile loads."""
