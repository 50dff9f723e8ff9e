rule predict:
    """Score one test set with all of a cell's runs. No label is read."""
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
