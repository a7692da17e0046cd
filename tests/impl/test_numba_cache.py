import numba
import pytest

from opconform.impl.neon import numba_cache


def increment(x):
    return x + 1


@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbc", 100)])
def test_a_cache_file_that_was_cut_short_is_rebuilt(tmp_path, monkeypatch, suffix, kept):
    monkeypatch.setattr(numba_cache, "cache_folder", lambda *parts: tmp_path)
    compile_it = numba_cache.cached(numba.njit, "int64(int64)")
    compile_it(increment)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    assert compile_it(increment)(1) == 2
    assert compile_it(increment).stats.cache_hits
