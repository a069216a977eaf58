"""The operating system's limits on the agent's code: Landlock, seccomp and rlimits."""

import errno
import os
import resource
import sys
import sysconfig
import zoneinfo
from collections.abc import Callable
from pathlib import Path

_SYSCALLS = """
    read readv pread64 write writev sendto recvfrom lseek close getdents64 getcwd readlink
    readlinkat fstat stat lstat newfstatat statx brk mmap mremap munmap mprotect madvise futex
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer
    clock_gettime gettimeofday time times getrandom getpid gettid exit exit_group
"""
"""No sockets, processes, threads or signals to others, and no raising of limits."""
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_FIONBIO, _F_GETFD = 0x5421, 1


def prepare(memory_mb: int) -> Callable[[], None]:
    """Limit files and memory from now on, children included. The result limits system calls."""
    import landlock
    import pyseccomp as seccomp

    calls = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in _SYSCALLS.split():
        calls.add_rule(seccomp.ALLOW, name)
    calls.add_rule(seccomp.ALLOW, "openat", seccomp.Arg(2, seccomp.MASKED_EQ, _WRITING, 0))
    calls.add_rule(seccomp.ALLOW, "ioctl", seccomp.Arg(1, seccomp.EQ, _FIONBIO))
    calls.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, _F_GETFD))

    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + (memory_mb << 20),) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    files = landlock.Ruleset()
    reading = landlock.FSAccess.READ_FILE
    for path in filter(Path.exists, _libraries()):
        files.allow(path, rules=reading | landlock.FSAccess.READ_DIR if path.is_dir() else reading)
    files.apply()
    return lambda: calls.load()


def _libraries() -> list[Path]:
    """The standard library, less any packages installed inside it; the runtime; time zones."""
    standard = Path(sysconfig.get_path("stdlib")).iterdir()
    return [
        *(path for path in standard if not path.name.endswith("-packages")),
        Path(sys.prefix),
        *map(Path, zoneinfo.TZPATH),
    ]


def check() -> None:
    """Raises unless this machine can enforce it all. The process stays confined."""
    prepare(memory_mb=64)()
