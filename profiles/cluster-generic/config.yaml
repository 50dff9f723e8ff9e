# For any scheduler with a submit command. This one is PBS Pro's; replace it with yours.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  qsub -V -N {rule} -l walltime={resources.runtime}:00
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb:ngpus={resources.gpu}
cluster-generic-cancel-cmd: qdel
default-resources: {gpu: 0}
jobs: 100
retries: 2 # each attempt asks for more memory and time
latency-wait: 60

rerun-triggers: [mtime, params, input]
rerun-incomplete: true
keep-going: true
nolock: true
