"""Opens users' files, so that each failure names the file and none damages what was there."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from graphc.base import MXNetError

FileName = str | os.PathLike[str]

_PIECE_BYTES = 2**16
_LFS_START = b"version https://git-lfs.github.com/spec/"


class FormatError(Exception):
    """States what is wrong with some contents. Whoever catches it adds where they came from."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise FormatError(problem)


@contextmanager
def error_context(action: str) -> Iterator[None]:
    """Turns a fault in a file or its contents into an MXNetError: `Cannot ACTION: problem.`"""
    try:
        yield
    except FormatError as error:
        raise MXNetError(f"Cannot {action}: {error}.") from None
    except UnicodeEncodeError as error:
        raise MXNetError(f"Cannot {action}: {error.object!r} is not valid Unicode.") from None
    except OSError as error:
        raise MXNetError(f"Cannot {action}: {error.strerror or error}.") from error


@contextmanager
def file_error_context(verb: str, name: FileName) -> Iterator[None]:
    """An `error_context` for one file, which also recognises a Git LFS pointer in its place."""
    with error_context(f"{verb} {name}"):
        try:
            yield
        except FormatError:
            expect(
                not _is_lfs_pointer(name),
                "it is only a Git LFS pointer to the real file, which `git lfs pull` fetches",
            )
            raise


def _is_lfs_pointer(name: FileName) -> bool:
    with suppress(OSError):
        if Path(name).is_file():  # opening a pipe again would wait for ever
            with Path(name).open("rb") as file:
                return file.read(len(_LFS_START)) == _LFS_START
    return False


@contextmanager
def reading(name: FileName) -> Iterator[BinaryIO]:
    with file_error_context("load", name), Path(name).open("rb") as file:
        yield file


def read_up_to(file: BinaryIO, size_bytes: int) -> bytes:
    """`file.read` would allocate all of that size, however short the file is."""
    pieces = []
    while piece := file.read(min(size_bytes, _PIECE_BYTES)):
        pieces.append(piece)
        size_bytes -= len(piece)
    return b"".join(pieces)


def parts_of(names: FileName) -> list[FileName]:
    """The files of a data set: one, those of a folder by name, or several of either between ";".

    In a folder, names that start with "." or "_" are Spark's and Hadoop's markers, and no data.
    """
    listed: list[FileName] = [name for name in os.fspath(names).split(";") if name]
    parts: list[FileName] = []
    for name in listed if listed and not os.path.exists(names) else [names]:
        if not os.path.isdir(name):
            parts.append(name)
            continue
        with error_context(f"load {name}"):
            found = sorted(x for x in Path(name).iterdir() if not x.name.startswith((".", "_")))
            expect(found, "the folder has no files")
        parts += found
    return parts


@contextmanager
def replacing(name: FileName) -> Iterator[BinaryIO]:
    """A new file, which takes the name only once all of it is on the disk."""
    with Replacement() as replacement, replacement.new_file(name) as file:
        yield file


class Replacement:
    """New files that belong together. All take their names as the block ends, or none does."""

    def __init__(self) -> None:
        self._temporaries: list[tuple[FileName, Path, Path]] = []  # with each name and final path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._rename()
        except KeyboardInterrupt:  # some may have their names already
            self._rename()
            raise
        finally:
            for _name, temporary, _path in self._temporaries:
                with suppress(OSError):
                    temporary.unlink()

    @contextmanager
    def new_file(self, name: FileName) -> Iterator[BinaryIO]:
        with error_context(f"save {name}"):
            if Path(name).exists() and not Path(name).is_file():  # a device or a pipe has to stay
                with Path(name).open("wb") as stream:
                    yield stream
                return
            path = Path(os.path.realpath(name))  # so that a link keeps pointing at it
            temporary = path.with_name(f".graphc-{secrets.token_hex(8)}.part")
            self._temporaries.append((name, temporary, path))
            with temporary.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())

    def _rename(self) -> None:
        for name, temporary, path in self._temporaries:
            with error_context(f"save {name}"):
                if temporary.exists():
                    temporary.replace(path)
