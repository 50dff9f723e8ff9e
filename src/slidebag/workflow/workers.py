"""Warm workers. Importing torch takes longer than many jobs, so on one machine a server does that once.

A rule's script hands its job to the server and waits. The server forks, so each job still has a process of its own,
which ends when the script does. Without a server, as on a cluster, the script does the job itself.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from socketserver import BaseRequestHandler, ForkingMixIn, UnixStreamServer
from typing import Any

ADDRESS = "SLIDEBAG_WORKERS"
# What torch and the steps import only on first use.
FOR_TRAINING = ["torch._dynamo"]
FOR_PIXELS = [*FOR_TRAINING, "slidebag.features.extraction", "slidebag.features.compiled"]


def perform(snakemake: Any, step: str) -> None:
    """`step` names the function that takes the job's task, as module:function."""
    order = {
        "step": step,
        "task": snakemake.params.task,
        "inputs": list(map(str, snakemake.input)),
        "output": str(snakemake.output[0]),
        "log": str(snakemake.log[0]),
        "threads": snakemake.threads,
        "gpu": bool(snakemake.resources.get("gpu")),
        "memory_mb": snakemake.resources.get("mem_mb"),
    }
    late = FOR_TRAINING * ("train" in step) + FOR_PIXELS * bool(snakemake.input.get("weights"))
    with socket.socket(socket.AF_UNIX) as server:
        if ADDRESS not in os.environ or server.connect_ex(os.environ[ADDRESS]):
            from slidebag.workflow.running import Order, carry_out

            return carry_out(Order(**order))
        server.sendall(json.dumps([order, late, dict(os.environ)]).encode() + b"\n")
        if (answer := server.recv(1)) == b"0":
            return None
    if not answer:
        from slidebag.workflow.running import complain

        complain(
            Path(order["log"]), f"The job of {order['log']} was killed, perhaps for want of memory. Try fewer --cores."
        )
    raise SystemExit(1)


@contextmanager
def warm_workers() -> Iterator[None]:
    """For the jobs that this process starts meanwhile. Only its user can reach the socket's folder."""
    with tempfile.TemporaryDirectory(prefix="slidebag-") as folder, socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address := f"{folder}/workers")
        except OSError:  # such as a path that is too long for a socket: jobs then start cold
            yield
            return
        listener.listen()
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            listener.close()
            os.environ[ADDRESS] = address
            try:
                yield
            finally:
                del os.environ[ADDRESS]


class Server(ForkingMixIn, UnixStreamServer):
    """It computes nothing itself, so it has no threads and no CUDA state that a fork would break."""

    max_children = sys.maxsize  # Snakemake sets the limit

    def verify_request(self, request: Any, _: Any) -> bool:
        """Before the fork, so that the next job finds these modules loaded. The job itself reports what fails."""
        with request.makefile() as lines:
            if not (line := lines.readline()):
                return False
        self.order, late, self.environment = json.loads(line)
        for module in ["slidebag.workflow.running", self.order["step"].partition(":")[0], *late]:
            with suppress(Exception):
                import_module(module)
        gc.freeze()
        return True

    def service_actions(self) -> None:
        """Its input closes with Snakemake, however that ends."""
        super().service_actions()
        if select.select([sys.stdin], [], [], 0)[0]:
            os._exit(0)


class Worker(BaseRequestHandler):
    server: Server

    def handle(self) -> None:
        from threadpoolctl import threadpool_limits

        from slidebag.workflow.running import Order, carry_out

        self.server.socket.close()
        threading.Thread(target=lambda: self.request.recv(1) or os._exit(1), daemon=True).start()
        os.environ.update(self.server.environment)  # in which Snakemake limits threads, for libraries yet to load
        threadpool_limits(self.server.order["threads"])
        answer = b"1"
        try:
            carry_out(Order(**self.server.order))
            answer = b"0"
        finally:
            sys.stdout.flush()
            self.request.sendall(answer)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warm = Server("", Worker, bind_and_activate=False)
    warm.socket = socket.socket(fileno=int(sys.argv[1]))
    warm.serve_forever(poll_interval=0.05)
