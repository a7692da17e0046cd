"""A child process that cannot outlive this one, and of whose output only the end is kept."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence

from opconform.reference.errors import BadInput

KEPT_OUTPUT = 16384  # bytes
_GRACE = 5.0  # seconds; a process that is stuck in a driver may outlast even SIGKILL
# Its input ends when this process does, even by SIGKILL. It then kills the child's whole process group.
_WATCHDOG = ("/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"')


def _start(
    command: Sequence[str], environment: Mapping[str, str], shared_file: int
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pass_fds=[shared_file],
        env=environment,
        start_new_session=True,
    )


class ChildProcess:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], shared_file: int) -> None:
        if not hasattr(os, "killpg"):
            raise BadInput(
                "kernels run only on a host with process groups, such as Linux; on Windows, use WSL"
            )
        self._process = _start(command, environment, shared_file)
        self._watchdog = subprocess.Popen(
            [*_WATCHDOG, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )
        self.output = b""  # the owner may clear it
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while chunk := pipe.read(1 << 16):
                self.output = (self.output + chunk)[-KEPT_OUTPUT:]

    def send_signal(self, number: signal.Signals) -> None:
        """To the child and all that it has started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def wait(self) -> int | None:
        """Its return code, unless it is still running after a few seconds."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE)
        return self._process.returncode

    def kill(self) -> None:
        """Afterwards, `output` is complete."""
        self.send_signal(signal.SIGKILL)
        self._watchdog.kill()
        self._watchdog.communicate()
        self.wait()
        self._reader.join(_GRACE)
