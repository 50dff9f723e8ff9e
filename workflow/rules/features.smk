rule weights:
    """Fetch and check an encoder's weights, once, on the submitting node."""
    input:
        plan.needs("weights"),
    output:
        "results/store/receipts/weights/{job}.json",
    log:
        "results/logs/weights/{job}.log",
    benchmark:
        "results/benchmarks/weights/{job}.tsv"
    localrule: True
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("weights")
    resources:
        mem_mb=plan.memory("weights"),
        runtime=plan.runtime("weights"),
    params:
        task=plan.task("weights"),
    script:
        "../scripts/task.py"


rule encode:
    """Encode a shard of slides, with a pretrained or a fine-tuned encoder."""
    input:
        plan.needs("encode"),
    output:
        "results/store/receipts/encode/{job}.json",
    log:
        "results/logs/encode/{job}.log",
    benchmark:
        "results/benchmarks/encode/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("encode")
    resources:
        gpu=gpus,
        mem_mb=plan.memory("encode"),
        runtime=plan.runtime("encode", gpus),
    params:
        task=plan.task("encode"),
    script:
        "../scripts/task.py"


rule import_features:
    """Check a shard of another tool's feature files, and copy them into the store."""
    input:
        plan.needs("import_features"),
    output:
        "results/store/receipts/import_features/{job}.json",
    log:
        "results/logs/import_features/{job}.log",
    benchmark:
        "results/benchmarks/import_features/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("import_features")
    resources:
        mem_mb=plan.memory("import_features"),
        runtime=plan.runtime("import_features"),
    params:
        task=plan.task("import_features"),
    script:
        "../scripts/task.py"
