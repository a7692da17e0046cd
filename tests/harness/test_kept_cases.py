import pytest

from opconform.harness.run import kept_cases as module
from opconform.harness.run.kept_cases import kept_cases, make_ahead
from opconform.reference.operators import OPERATORS
from opconform.suites.catalogue import built_in
from opconform.suites.files import digest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "cache_folder", lambda *parts: tmp_path)
    return tmp_path


def test_cases_are_made_once_and_come_back_the_same(folder, monkeypatch):
    """`repr` tells -0.0 from 0.0 and a tuple from a list, and has one spelling for NaN."""
    made, first = built_in("standard", ["pad"]), kept_cases("standard", ["pad"])
    monkeypatch.delattr(module, "built_in")
    read = kept_cases("standard", ["pad"])
    assert repr(made) == repr(first) == repr(read)
    assert digest(made) == digest(first) == digest(read)


def test_cases_that_were_made_ahead_are_not_made_again(folder, monkeypatch):
    made = built_in("standard", ["logical_not"])
    make_ahead("logical_not", "standard")
    monkeypatch.delattr(module, "built_in")
    make_ahead("logical_not", "standard")
    assert kept_cases("standard", ["logical_not"]) == made


@pytest.mark.parametrize("spoil", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes(9) + b[108:]])
def test_a_spoilt_file_is_made_again(folder, spoil):
    cases = kept_cases("standard", ["logical_not"])
    (file,) = folder.iterdir()
    intact = file.read_bytes()
    file.write_bytes(spoil(intact))
    assert kept_cases("standard", ["logical_not"]) == cases
    assert file.read_bytes() != spoil(intact)


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.rmdir()
    make_ahead("logical_not", "standard")
    assert kept_cases("standard", ["logical_not"]) == built_in("standard", ["logical_not"])


def test_nothing_is_kept_while_a_plugin_replaces_an_operator(folder, monkeypatch):
    monkeypatch.setitem(OPERATORS, "abs", type(OPERATORS["abs"])())
    assert kept_cases("standard", ["abs", "logical_not"])
    assert not any(folder.iterdir())
