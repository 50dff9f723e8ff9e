rule stored:
    """What all rules that write to the store inherit. `step` is the rule's name, and picks its script."""
    output:
        "results/store/receipts/stored/{step}-{job}.json",
    log:
        "results/logs/{step}/{job}.log",
    conda:
        "../../envs/jobs.yaml"
    threads: plan.threads
    resources:
        **plan.resources(),
    params:
        task=plan.task(),
    script:
        "../scripts/{wildcards.step}.py"
