rule finetune:
    """Stage 2: train the encoder on each slide's top K tiles, for one seed and fold."""
    input:
        plan.needs("finetune"),
    output:
        "results/store/receipts/finetune/{job}.json",
    log:
        "results/logs/finetune/{job}.log",
    benchmark:
        "results/benchmarks/finetune/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("finetune")
    resources:
        gpu=gpus,
        mem_mb=plan.memory("finetune"),
        runtime=plan.runtime("finetune", gpus),
    params:
        task=plan.task("finetune"),
    script:
        "../scripts/task.py"
