rule stored:
    """What all rules that write to the store inherit. Each names its step in its output, and runs that script."""
    output:
        "results/store/receipts/{step,stored}/{job}.json",
    log:
        "results/logs/{step}/{job}.log",
    benchmark:
        "results/benchmarks/{step}/{job}.tsv"
    conda:
        "../../envs/jobs.yaml"
    threads: plan.threads
    resources:
        **plan.resources(),
    params:
        task=plan.task(),
    script:
        "../scripts/{wildcards.step}.py"
