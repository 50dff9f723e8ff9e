import os
import signal
import sys

from slidebag.errors import raise_all
from slidebag.workflow.launch import snakemake_command

UNWATCHED = {"--verbose", "--debug", "--quiet", "-q", "--logger"}  # they ask for Snakemake's own output


def run_workflow(arguments: list[str]) -> None:
    command = snakemake_command(arguments)
    if not UNWATCHED.isdisjoint(argument.partition("=")[0] for argument in arguments):
        os.execv(command[0], command)
    from slidebag.workflow.watching import Watcher

    watcher = Watcher(command)
    signal.signal(signal.SIGTERM, lambda *_: watcher.process.terminate())
    if status := watcher.run():
        raise_all(watcher.errors)
        sys.exit(status)
