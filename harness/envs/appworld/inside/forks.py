"""Processes that prepare once and then fork, and the channels to their children."""

import gc
import json
import os
import signal
import socket
import struct
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from os import _exit  # AppWorld's guard replaces `os._exit`
from typing import Any

_PID = struct.Struct("i")
_NEW = 0


class Channel:
    """Lines of JSON. A deadline, by `time.monotonic`, raises `TimeoutError`."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()

    def send(self, message: object, deadline: float | None = None) -> None:
        self._wait_until(deadline)
        self.socket.sendall(f"{json.dumps(message)}\n".encode())

    def receive(self, deadline: float | None = None, limit: int | None = None) -> Any:
        while (end := self._buffer.find(b"\n")) < 0:
            if limit and len(self._buffer) > limit:
                raise ValueError("The message is too long.")
            self._wait_until(deadline)
            if not (chunk := self.socket.recv(1 << 18)):
                raise ConnectionError("The process has ended.")
            self._buffer += chunk
        line, self._buffer = self._buffer[:end], self._buffer[end + 1 :]
        return json.loads(line)

    def ask(self, message: object, deadline: float | None = None) -> Any:
        self.send(message, deadline)
        return self.receive(deadline)

    def _wait_until(self, deadline: float | None) -> None:
        if deadline is not None and (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self.socket.settimeout(None if deadline is None else left)


Serve = Callable[[Channel], None]


class Nursery:
    """A fork of this process. `prepare` gives a report, and what each of its children runs."""

    def __init__(self, prepare: Callable[[], tuple[Any, Serve]]) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._pid = _fork(theirs, lambda channel: _nurse(channel, prepare))
        self.children = 0
        failure, self.report = Channel(self._control).receive()
        if failure:
            raise RuntimeError(failure)

    def spawn(self) -> "Child":
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [_PID.pack(_NEW)], [theirs.fileno()])
        (pid,) = _PID.unpack(self._control.recv(_PID.size))
        self.children += 1
        return Child(ours, self, pid)

    def end(self, pid: int) -> int:
        """Its parent does it, so that the id cannot have passed to another process."""
        self.children -= 1
        self._control.sendall(_PID.pack(pid))
        return int(_PID.unpack(self._control.recv(_PID.size))[0])

    def close(self) -> None:
        self._control.close()
        os.waitpid(self._pid, 0)


class Child(Channel):
    def __init__(self, connection: socket.socket, nursery: Nursery, pid: int) -> None:
        super().__init__(connection)
        self._nursery = nursery
        self._pid = pid

    def kill(self) -> int:
        """Its exit code if it had already ended, or else 0."""
        with self.socket:
            return self._nursery.end(self._pid)


def _nurse(control: Channel, prepare: Callable[[], tuple[Any, Serve]]) -> None:
    try:
        report, serve = prepare()
    except Exception as error:
        control.send([f"{type(error).__name__}: {error}", None])
        return
    gc.freeze()  # a collection in a child would copy every page that it visits
    control.send([None, report])
    while True:
        message, descriptors, _, _ = socket.recv_fds(control.socket, _PID.size, 1)
        if not message:
            return
        if (pid := _PID.unpack(message)[0]) == _NEW:
            with socket.socket(fileno=descriptors[0]) as connection:
                control.socket.sendall(_PID.pack(_fork(connection, serve)))
        else:
            ended, status = os.waitpid(pid, os.WNOHANG)
            control.socket.sendall(_PID.pack(os.waitstatus_to_exitcode(status) if ended else 0))
            if not ended:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _fork(connection: socket.socket, serve: Serve) -> int:
    """The child keeps no descriptor but the standard three and this connection."""
    if pid := os.fork():
        return pid
    try:
        os.closerange(3, connection.fileno())
        os.closerange(connection.fileno() + 1, 1 << 16)
        with suppress(ConnectionError):
            serve(Channel(connection))
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(0)
