# These files have no key in their names. The planner renews an output's stamp when it must be made again.


rule table:
    """Compute metrics and intervals, and write them as CSV, Markdown and LaTeX."""
    input:
        predictions=plan.input("predictions", "table"),
        profiles=plan.input("profiles", "table"),  # for the share of unfamiliar slides
        stamp=plan.input("stamp", "table"),
    output:
        report("results/tables/{name}.csv", category="Tables"),
        "results/tables/{name}.md",
        "results/tables/{name}.tex",
        "results/predictions/{name}.csv",
        "results/validation/{name}.csv",
        "results/store/sections/{name}.json",
    log:
        "results/logs/table/{name}.log",
    conda:
        "../../envs/jobs.yaml"
    resources:
        **plan.resources("table"),
    params:
        task=plan.task("table"),
    script:
        "../scripts/table.py"


rule figure:
    """Plot a figure."""
    input:
        predictions=plan.input("predictions", "figure"),
        tiles=plan.input("tiles", "figure"),  # for the one that shows corrupted tiles
        stamp=plan.input("stamp", "figure"),
    output:
        report("results/figures/{name}.png", category="Figures"),
        "results/figures/{name}.pdf",
    log:
        "results/logs/figure/{name}.log",
    conda:
        "../../envs/jobs.yaml"
    resources:
        **plan.resources("figure"),
    params:
        task=plan.task("figure"),
    script:
        "../scripts/figure.py"


rule model:
    """Gather an experiment's runs into a folder that `slidebag predict` can use anywhere."""
    input:
        runs=plan.input("runs", "model"),
        weights=plan.input("weights", "model"),
        predictions=plan.input("predictions", "model"),  # for calibration, a threshold or a cut
        profiles=plan.input("profiles", "model"),  # by which it knows unfamiliar slides
        features=plan.input("features", "model"),  # imported ones, by which it knows its training bags
        stamp=plan.input("stamp", "model"),
    output:
        directory("results/models/{name}"),
    log:
        "results/logs/model/{name}.log",
    conda:
        "../../envs/jobs.yaml"
    resources:
        **plan.resources("model"),
    params:
        task=plan.task("model"),
    script:
        "../scripts/model.py"


rule report_page:
    """Put the cohorts, tables, figures and worst errors on one page."""
    input:
        tables=plan.input("tables", "report"),
        figures=plan.input("figures", "report"),
        predictions=plan.input("predictions", "report"),
        stamp=plan.input("stamp", "report"),
    output:
        "results/report.html",
    log:
        "results/logs/report/report.log",
    conda:
        "../../envs/jobs.yaml"
    resources:
        **plan.resources("report"),
    params:
        task=plan.task("report"),
    script:
        "../scripts/report.py"
