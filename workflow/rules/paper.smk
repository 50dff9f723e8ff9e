rule table:
    """Compute metrics and intervals, and write them as CSV, Markdown and LaTeX."""
    input:
        plan.sources("table"),
    output:
        report("results/tables/{name}.csv", category="Tables"),
        "results/tables/{name}.md",
        "results/tables/{name}.tex",
        "results/predictions/{name}.csv",
        "results/store/sections/{name}.json",
    log:
        "results/logs/table/{name}.log",
    benchmark:
        "results/benchmarks/table/{name}.tsv"
    conda:
        "../../envs/environment.yaml"
    resources:
        mem_mb=plan.order_memory("table"),
        runtime=plan.order_runtime("table"),
    params:
        step="table",
        order=plan.order("table"),
    script:
        "../scripts/order.py"


rule figure:
    """Draw a figure."""
    input:
        plan.sources("figure"),
    output:
        report("results/figures/{name}.png", category="Figures"),
        "results/figures/{name}.pdf",
    log:
        "results/logs/figure/{name}.log",
    benchmark:
        "results/benchmarks/figure/{name}.tsv"
    conda:
        "../../envs/environment.yaml"
    resources:
        mem_mb=plan.order_memory("figure"),
        runtime=plan.order_runtime("figure"),
    params:
        step="figure",
        order=plan.order("figure"),
    script:
        "../scripts/order.py"


rule model:
    """Gather an experiment's runs into a folder that `slidebag predict` can use anywhere."""
    input:
        plan.sources("model"),
    output:
        directory("results/models/{name}"),
    log:
        "results/logs/model/{name}.log",
    benchmark:
        "results/benchmarks/model/{name}.tsv"
    conda:
        "../../envs/environment.yaml"
    resources:
        mem_mb=plan.order_memory("model"),
        runtime=plan.order_runtime("model"),
    params:
        step="model",
        order=plan.order("model"),
    script:
        "../scripts/order.py"


rule report_page:
    """Put the cohorts, tables, figures and worst errors on one page."""
    input:
        plan.sources("report"),
    output:
        "results/report.html",
    log:
        "results/logs/report/report.log",
    benchmark:
        "results/benchmarks/report/report.tsv"
    conda:
        "../../envs/environment.yaml"
    resources:
        mem_mb=plan.order_memory("report"),
        runtime=plan.order_runtime("report"),
    params:
        step="report",
        order=plan.order("report"),
    script:
        "../scripts/order.py"
