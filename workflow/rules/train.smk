rule train:
    """Train all seeds and folds of a cell on bags of features: a baseline, stage 1, stage 3 or IBMIL."""
    input:
        plan.needs("train"),
    output:
        "results/store/receipts/train/{job}.json",
    log:
        "results/logs/train/{job}.log",
    benchmark:
        "results/benchmarks/train/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("train")
    resources:
        gpu=gpus,
        mem_mb=plan.memory("train"),
        runtime=plan.runtime("train", gpus),
    params:
        task=plan.task("train"),
    script:
        "../scripts/task.py"
