"""Forks the tests' workers from a process that has imported what they need, and has opened no device.

Starting Python afresh for each would take a quarter of the tests' time. Commands that run as processes of
their own start their workers as they do for users.
"""

import contextlib
import os
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection
from unittest.mock import patch

from opconform.harness.workers import process, serve


class ForkedWorker:
    """Stands in for `Popen`. The server sends the process's id, and later its return code."""

    def __init__(self, address, environment, shared_file):
        reading, writing = os.pipe()
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(address)
            socket.send_fds(link, [b"."], [shared_file, writing])
            self._server = Connection(link.detach())
        os.close(writing)
        self._server.send((os.getcwd(), dict(environment)))
        self.pid = self._server.recv()
        self.stdout = os.fdopen(reading, "rb", buffering=0)
        self.returncode = None

    def wait(self, timeout):
        if self.returncode is None and self._server.poll(timeout):
            self.returncode = self._server.recv()


@contextlib.contextmanager
def forked_workers():
    # These two are read as Python and numpy start.
    at_start = {"PYTHONFAULTHANDLER": "1", "OPENBLAS_NUM_THREADS": "1"}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-P", __file__, f"{folder}/socket"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | at_start,
        ) as server,
    ):
        address = server.stdout.readline().decode().strip()
        start_afresh = process._start

        def start(command, *rest):
            return ForkedWorker(address, *rest) if serve.__name__ in command else start_afresh(command, *rest)

        with patch.object(process, "_start", start):
            yield


@contextlib.contextmanager
def then_exit():
    """Ends a forked process with the block's exit status, so that it never returns to its parent's code."""
    status = 1
    try:
        yield
    except SystemExit as exit:
        status = exit.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _serve_then_exit(client, folder, environment, shared_file, output):
    with then_exit():
        os.setsid()
        client.send(os.getpid())  # only now can its process group be killed
        client.close()
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.argv[1:] = [str(shared_file)]
        serve.main()


class _Parent(socketserver.BaseRequestHandler):
    def handle(self):
        _, files, *_ = socket.recv_fds(self.request, 1, 2)
        client = Connection(self.request.detach())
        folder, environment = client.recv()
        worker = os.fork()
        if worker == 0:
            _serve_then_exit(client, folder, environment, *files)
        for file in files:
            os.close(file)
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        with contextlib.suppress(ConnectionError):
            client.send(status)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


if __name__ == "__main__":
    server = _Server(sys.argv[1], _Parent)
    print(server.server_address, flush=True)
    # Its input ends when the tests do.
    while sys.stdin not in select.select([sys.stdin, server], [], [])[0]:
        server.handle_request()
        server.collect_children()
