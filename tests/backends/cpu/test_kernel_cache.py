"""The cache of compiled kernels on disk."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends.cpu import jit, kernel_cache
from backends.cpu.epilogues import Fill
from backends.cpu.target import host_target

BLOCK_BYTES = 4096


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    sources, compile_source = [], jit.object_code
    monkeypatch.setattr(jit, "object_code", lambda *a: sources.append(a) or compile_source(*a))
    return sources


@pytest.fixture
def small_limit(monkeypatch):
    """It holds 64 small entries, and every store evicts down to 48."""
    monkeypatch.setattr(kernel_cache, "MAX_BYTES", 64 * BLOCK_BYTES)


def key(number):
    return hashlib.sha256(b"%d" % number).digest()


def store(numbers):
    for number in numbers:
        kernel_cache.store(key(number), b"code %d" % number)


def test_compiles_once(compilations):
    assert jit._cached_code(Fill(), host_target()) == jit._cached_code(Fill(), host_target())
    assert len(compilations) == 1


def test_a_change_to_the_generator_is_not_served_old_code(compilations, monkeypatch):
    jit._cached_code(Fill(), host_target())
    monkeypatch.setattr(jit, "_GENERATOR_DIGEST", "another")
    jit._cached_code(Fill(), host_target())
    assert len(compilations) == 2


def test_damage_costs_a_compilation(compilations, folder):
    code = jit._cached_code(Fill(), host_target())
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert jit._cached_code(Fill(), host_target()) == code
    assert len(compilations) == 2


@pytest.mark.usefixtures("small_limit")
def test_works_where_it_cannot_be_written(compilations, folder):
    folder.write_text("a file, not a folder")
    assert jit._cached_code(Fill(), host_target()) == jit._cached_code(Fill(), host_target())
    assert len(compilations) == 2


@pytest.mark.usefixtures("small_limit")
def test_the_least_recently_used_entries_go():
    store(range(48))
    for number in range(48):
        os.utime(kernel_cache._path(key(number)), (number, number))
    assert kernel_cache.load(key(1)) == b"code 1"
    store(range(48, 51))
    assert [number for number in range(51) if not kernel_cache.load(key(number))] == [0, 2, 3]


def test_it_stays_within_its_limit_and_is_seldom_listed(folder, monkeypatch):
    counts, evict = [], kernel_cache._evict
    monkeypatch.setattr(kernel_cache, "MAX_BYTES", 1024 * BLOCK_BYTES)
    monkeypatch.setattr(
        kernel_cache, "_evict", lambda *a: counts.append(len([*folder.iterdir()])) or evict(*a)
    )
    store(range(1200))
    assert 768 < max(counts) <= 1024
    assert len(counts) < 1200 / 12


@pytest.mark.usefixtures("small_limit")
def test_other_files_are_neither_removed_nor_counted(folder):
    folder.mkdir()
    names = [key(-1).hex(), "notes.txt", "my.graphc-kernel", f"{key(-2).hex()}.graphc-kernel.bak"]
    others = [folder / name for name in names]
    for path in others:
        path.write_bytes(bytes(64 * BLOCK_BYTES))
    link, subfolder = (kernel_cache._path(key(number)) for number in (-3, -4))
    link.symlink_to(others[0])
    subfolder.mkdir()
    others += [link, subfolder]
    for path in others:
        os.utime(path, (0, 0), follow_symlinks=False)
    store(range(60))
    assert all(path.exists() for path in others)
    assert len([*folder.iterdir()]) == len(others) + 48


@pytest.mark.usefixtures("small_limit")
def test_what_a_killed_writer_left_goes_too(folder, monkeypatch):
    with monkeypatch.context() as killed:
        for method in "replace", "unlink":
            killed.setattr(type(folder), method, lambda *_, **__: None)
        store([-1])
    (temporary,) = folder.iterdir()
    os.utime(temporary, (0, 0))
    store(range(48))
    assert not temporary.exists()


@pytest.mark.usefixtures("small_limit")
def test_writers_that_evict_at_once_get_the_right_code_or_none(folder):
    def use(first):
        for number in range(first, first + 100):
            store([number])
            assert kernel_cache.load(key(number - 40)) in (None, b"code %d" % (number - 40))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(0, 80, 20)))
    assert 0 < len([*folder.iterdir()]) <= 64
