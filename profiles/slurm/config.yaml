# snakemake all --workflow-profile slurm --configfile config/paper.yaml
executor: slurm
jobs: 100
retries: 2 # each attempt asks for more memory and time
latency-wait: 60
# Name your account and partitions here, or on the command line:
# default-resources: {slurm_account: my_account, slurm_partition: cpu}
# set-resources:
#   encode: {slurm_partition: gpu}     # likewise corrupt, learn_stain, train, finetune, train_tiles and predict

rerun-triggers: [mtime, params, input]
rerun-incomplete: true
keep-going: true
nolock: true
