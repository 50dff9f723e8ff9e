# Snakemake loads this profile by itself. Keys in paths stand for code and settings, so only these need watching.
rerun-triggers: [mtime, params, input]
rerun-incomplete: true
keep-going: true
