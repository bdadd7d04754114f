"""The network that the commands of one run share. It has only loopback, and lasts as long as one of them does."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_NS_GET_USERNS = 0xB701
_SO_ATTACH_FILTER = 26
_ONLY_REFUSALS = ((0x30, 0, 0, 33), (0x15, 0, 3, 0x14), (0x20, 0, 0, 24), (0x15, 0, 1, 0), (6, 0, 0, 40), (6, 0, 0, 0))
"""A packet filter: the TCP flags are RST and ACK, and the sequence number is 0."""
_MAX_MIRRORS = 250
"""One message carries no more descriptors than 253."""


class Network:
    def __init__(self, bubblewrap: str, folder: Path) -> None:
        """Each supervisor that holds the network has a locked file in `folder`, which tells the next where it is."""
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            self._namespace = _joined(folder) or _made(bubblewrap)
            name = f"{os.getpid()}-{self._namespace}-{os.fstat(self._namespace).st_ino}"
            self._holding = (folder / name).open("w")
            fcntl.flock(self._holding, fcntl.LOCK_EX)

    def enter(self) -> None:
        """There is no way back, so this is for a child process."""
        libc = ctypes.CDLL(None, use_errno=True)
        for namespace in (fcntl.ioctl(self._namespace, _NS_GET_USERNS), self._namespace):
            if libc.setns(namespace, 0):
                raise OSError(ctypes.get_errno(), "setns was refused")

    def sockets(self, ports: Iterable[int], *, lasting: bool) -> list[socket.socket]:
        """Sockets inside it: one that hears refused connections, a listener on any port, and one on each free port.

        Those that are `lasting` share their ports, so that no job depends on the life of another.
        """
        ours, theirs = socket.socketpair()
        if not (child := os.fork()):
            try:
                self.enter()
                made = [_refusals()]
                for port in list(ports)[:_MAX_MIRRORS]:
                    with suppress(OSError):
                        made.append(socket.create_server(("127.0.0.1", port), reuse_port=lasting))
                made.insert(1, socket.create_server(("127.0.0.1", 0)))
                socket.send_fds(theirs, [b"."], [each.fileno() for each in made])
            except OSError as error:
                theirs.sendall(str(error).encode())
            finally:
                os._exit(0)
        with ours, theirs:
            os.waitpid(child, 0)
            theirs.close()
            said, descriptors, *_ = socket.recv_fds(ours, 1000, _MAX_MIRRORS + 2)
        if not descriptors:
            raise OSError(f"its network cannot be entered: {said.decode()}")
        return [socket.socket(fileno=each) for each in descriptors]


def refused_ports(refusals: socket.socket) -> set[int]:
    """Those on which a connection was tried, and nothing listened."""
    ports = set()
    with suppress(OSError):
        while packet := refusals.recv(40, socket.MSG_DONTWAIT):
            ports.add(int.from_bytes(packet[20:22]))
    return ports


def _refusals() -> socket.socket:
    try:
        raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in _ONLY_REFUSALS))
        where = struct.pack("HP", len(_ONLY_REFUSALS), ctypes.addressof(program))
        raw.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)
    except OSError:  # They only serve a hint, so a socket that hears nothing will do.
        return socket.socket()
    return raw


def _joined(folder: Path) -> int | None:
    for holder in folder.glob("*-*"):
        pid, descriptor, inode = holder.name.split("-")
        with suppress(OSError), holder.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                holder.unlink()
            except BlockingIOError:
                if (link := Path("/proc", pid, "fd", descriptor)).readlink().name == f"net:[{inode}]":
                    return os.open(link, os.O_RDONLY)
    return None


def _made(bubblewrap: str) -> int:
    """Bubblewrap makes it, since some systems let no other program do so."""
    argv = [bubblewrap, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "/bin/sh", "-c", "echo $$; read _"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as maker:
        assert maker.stdout
        if not (said := maker.stdout.readline().decode(errors="replace").strip()).isdigit():
            raise OSError(said or "bwrap failed in silence")
        return os.open(f"/proc/{said}/ns/net", os.O_RDONLY)
