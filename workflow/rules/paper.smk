rule table:
    """Compute metrics and intervals, and write them as CSV, Markdown and LaTeX."""
    input:
        plan.order("table"),
    output:
        multiext("results/tables/{name}", ".csv", ".md", ".tex"),
    log:
        "results/logs/table/{name}.log",
    benchmark:
        "results/benchmarks/table/{name}.tsv"
    conda:
        "../../envs/environment.yaml"
    resources:
        mem_mb=plan.order_memory("table"),
        runtime=plan.order_runtime("table"),
    script:
        "../scripts/order.py"


rule figure:
    """Draw a figure."""
    input:
        plan.order("figure"),
    output:
        multiext("results/figures/{name}", ".png", ".pdf"),
    log:
        "results/logs/figure/{name}.log",
    benchmark:
        "results/benchmarks/figure/{name}.tsv"
    conda:
        "../../envs/environment.yaml"
    resources:
        mem_mb=plan.order_memory("figure"),
        runtime=plan.order_runtime("figure"),
    script:
        "../scripts/order.py"
