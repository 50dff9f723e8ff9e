rule draw:
    """Draw a synthetic cohort's slides."""
    input:
        plan.needs("draw"),
    output:
        "results/store/receipts/draw/{job}.json",
    log:
        "results/logs/draw/{job}.log",
    benchmark:
        "results/benchmarks/draw/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("draw")
    resources:
        mem_mb=plan.memory("draw"),
        runtime=plan.runtime("draw"),
    params:
        task=plan.task("draw"),
    script:
        "../scripts/task.py"


rule tile:
    """Find the tissue in a shard of slides, and lay tiles on it."""
    input:
        plan.needs("tile"),
    output:
        "results/store/receipts/tile/{job}.json",
    log:
        "results/logs/tile/{job}.log",
    benchmark:
        "results/benchmarks/tile/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("tile")
    resources:
        mem_mb=plan.memory("tile"),
        runtime=plan.runtime("tile"),
    params:
        task=plan.task("tile"),
    script:
        "../scripts/task.py"
