# Snakemake loads this profile by itself, unless --workflow-profile names another.
rerun-triggers: [mtime, params, input] # keys in paths stand for code and settings
rerun-incomplete: true
keep-going: true # one bad slide costs no other
nolock: true # slidebag takes its own lock, which a kill cannot leave behind
scheduler: greedy # solving for the best order takes longer than small jobs do
