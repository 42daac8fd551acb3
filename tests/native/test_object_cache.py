"""Object code that is kept on disk between processes."""

import os

import pytest

import anabranch as ab
from anabranch.native.llvm import machine, object_cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def triangle(n):
    total = 0
    for i in range(n):
        total += i
    return total


def test_a_function_is_compiled_only_once(folder, monkeypatch):
    assert ab.jit(triangle).run_sync(100) == 4950
    assert any(folder.iterdir())
    monkeypatch.setattr(machine, "_object_code", lambda text: pytest.fail("compiled again"))
    assert ab.jit(triangle).run_sync(200) == 19900


def test_each_key_has_its_own_entry(folder):
    assert [object_cache.fetch(key, key.encode) for key in "ab"] == [b"a", b"b"]
    assert [object_cache.fetch(key, bytes) for key in "ab"] == [b"a", b"b"]


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?"],
    ids=["empty", "cut short", "altered"],
)
def test_a_damaged_entry_is_built_again_and_replaced(folder, damage):
    object_cache.fetch("key", lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert object_cache.fetch("key", lambda: b"second") == b"second"
    assert object_cache.fetch("key", lambda: b"third") == b"second"


def test_the_folder_stays_bounded(folder, monkeypatch):
    monkeypatch.setattr(object_cache, "MOST_BYTES", 10_000)
    for number in range(400):
        object_cache.fetch(str(number), lambda: bytes(1000))
    assert len(list(folder.iterdir())) < 100


def test_trimming_keeps_what_was_used_last(folder, monkeypatch):
    for key in "abc":
        object_cache.fetch(key, lambda: bytes(1000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    object_cache.fetch("a", bytes)
    monkeypatch.setattr(object_cache, "MOST_BYTES", 1500)
    object_cache.trim(folder)
    assert [len(object_cache.fetch(key, bytes)) for key in "abc"] == [1000, 0, 0]


def test_a_folder_that_cannot_be_made_only_costs_a_compile(folder):
    folder.write_text("a file is in the way")
    assert ab.jit(triangle).run_sync(100) == 4950


def test_what_a_failed_write_leaves_is_trimmed_like_any_entry(folder, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "replace", refuse)
    assert object_cache.fetch("key", lambda: b"code") == b"code"
    monkeypatch.setattr(object_cache, "MOST_BYTES", 0)
    object_cache.trim(folder)
    assert not any(folder.iterdir())


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_to_is_not_trusted(folder):
    object_cache.fetch("key", lambda: b"stored")
    folder.chmod(0o777)
    assert object_cache.fetch("key", lambda: b"built") == b"built"


def test_an_empty_setting_turns_the_cache_off(monkeypatch):
    monkeypatch.setenv("ANABRANCH_CACHE", "")
    object_cache.fetch("key", lambda: b"first")
    assert object_cache.fetch("key", lambda: b"second") == b"second"
