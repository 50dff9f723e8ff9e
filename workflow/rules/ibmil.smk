rule dictionary:
    """Cluster the training slides' bag embeddings into IBMIL's confounder dictionary."""
    input:
        plan.needs("dictionary"),
    output:
        "results/store/receipts/dictionary/{job}.json",
    log:
        "results/logs/dictionary/{job}.log",
    benchmark:
        "results/benchmarks/dictionary/{job}.tsv"
    conda:
        "../../envs/environment.yaml"
    threads: plan.threads("dictionary")
    resources:
        mem_mb=plan.memory("dictionary"),
        runtime=plan.runtime("dictionary"),
    params:
        task=plan.task("dictionary"),
    script:
        "../scripts/task.py"
