import os

from slidebag.workflow.launch import snakemake_command


def run_workflow(arguments: list[str]) -> None:
    """Become Snakemake."""
    command = snakemake_command(arguments)
    os.execv(command[0], command)
