"""Object code on disk, in a file for each kernel, up to a limit on their total size.

A cache that is missing, damaged or read-only costs only the time to compile. Processes share it
without locks: a file appears whole, by a rename, and losing one to another's eviction is a miss.

The folder may hold other files too. Only those named as `_ENTRY` says are counted or removed.
"""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from backends.sizes import round_up

MAX_BYTES = 256 * 2**20

_SUFFIX = ".graphc-kernel"
# The middle part is that of a temporary file, which a process that is killed may leave behind.
_ENTRY = re.compile(rf"[0-9a-f]{{64}}(\.\w+)?{re.escape(_SUFFIX)}")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DISK_BLOCK_BYTES = 4096


def load(key: bytes) -> bytes | None:
    """`key` is a SHA-256 digest of all that determines the code."""
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, code):
        return None
    with suppress(OSError):
        os.utime(path)  # the time of last use, since many file systems keep no access times
    return code


def store(key: bytes, code: bytes) -> None:
    path, content = _path(key), _checksum(key, code) + code
    with suppress(OSError):
        _write_atomically(path, content)
    # Listing the folder is slow, so it is done once for each 64th of the limit that is written, on
    # average. The key serves as a random number, so short-lived processes need no shared counter.
    if int.from_bytes(key) % (MAX_BYTES // 64) < round_up(len(content), _DISK_BLOCK_BYTES):
        with suppress(OSError):
            # A quarter is left free. The odds that it fills before the next listing are e ** -16.
            _evict(path.parent, MAX_BYTES * 3 // 4)


def _path(key: bytes) -> Path:
    user_caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("GRAPHC_CACHE_DIR") or Path(user_caches, "graphc")
    return Path(folder, key.hex() + _SUFFIX)


def _checksum(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(_SUFFIX, f"{path.stem}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _evict(folder: Path, kept_bytes: int) -> None:
    """Keeps the most recently used entries that fit in `kept_bytes`."""
    entries = []
    with os.scandir(folder) as listing:
        for entry in listing:
            with suppress(OSError):  # another process may have removed it
                if _ENTRY.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    entries.append((status.st_mtime_ns, entry.name, status.st_size))
    total_bytes = 0
    for _, name, size_bytes in sorted(entries, reverse=True):
        total_bytes += round_up(size_bytes, _DISK_BLOCK_BYTES)
        if total_bytes > kept_bytes:
            with suppress(OSError):
                (folder / name).unlink()
