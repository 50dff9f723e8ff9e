rule corrupt:
    """Encode a shard of test slides with their pixels corrupted, on the clean slides' tiles."""
    input:
        plan.needs("corrupt"),
    output:
        "results/store/receipts/corrupt/{job}.json",
    log:
        "results/logs/corrupt/{job}.log",
    benchmark:
        "results/benchmarks/corrupt/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("corrupt")
    resources:
        gpu=gpus,
        mem_mb=plan.memory("corrupt"),
        runtime=plan.runtime("corrupt", gpus),
    params:
        task=plan.task("corrupt"),
    script:
        "../scripts/task.py"


rule predict:
    """Score one test set with all of a table's runs. No label is read."""
    input:
        plan.needs("predict"),
    output:
        "results/store/receipts/predict/{job}.json",
    log:
        "results/logs/predict/{job}.log",
    benchmark:
        "results/benchmarks/predict/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("predict")
    resources:
        gpu=gpus,
        mem_mb=plan.memory("predict"),
        runtime=plan.runtime("predict", gpus),
    params:
        task=plan.task("predict"),
    script:
        "../scripts/task.py"
