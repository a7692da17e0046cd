"""Results that wait in the cache, and are streamed a line at a time between a kernel's other work."""

from .control import Variable, loop, when
from .memory import LINE, load, move_bytes, stack, store
from .vector import Value, at_most, constant

CAPACITY = 64 * 1024  # bytes


class Outbox:
    """A kernel fills `room`, `post`s it, calls `send_line` now and then, and calls `empty` before it fills
    the room again or ends."""

    def __init__(self) -> None:
        self.room = stack(CAPACITY)
        self._target, self._sent, self._end = (Variable(constant(0)) for _ in range(3))

    def post(self, target: Value, size: Value) -> None:
        """The partial lines at both ends cannot be streamed, and go at once."""
        head = at_most(-target & LINE - 1, size)
        end = head + (size - head & -LINE)
        move_bytes(target, self.room, head)
        move_bytes(target + end, self.room + end, size - end)
        self._target.set(target)
        self._sent.set(head)
        self._end.set(end)

    def _send(self, offset: Value) -> None:
        store(self._target.get() + offset, load(self.room + offset, "u32", LINE // 4), stream=True)
        self._sent.set(offset + LINE)

    def send_line(self) -> None:
        with when(self._sent.get() < self._end.get()):
            self._send(self._sent.get())

    def empty(self) -> None:
        with loop(self._sent.get(), self._end.get(), LINE, short=True) as offset:
            self._send(offset)
