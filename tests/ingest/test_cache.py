"""The disk cache of prepared baskets."""

from pandas.testing import assert_frame_equal

from basketlab.data import synthetic
from basketlab.ingest import cache


def test_cache_is_invalidated_by_corruption_or_source_change(tmp_path, monkeypatch):
    monkeypatch.setenv("BASKETLAB_DATA", str(tmp_path))
    calls = []

    def prepare_baskets():
        calls.append(None)
        return synthetic.shop(customers=5)

    computed = cache.load_cached("toy", prepare_baskets)
    cached = cache.load_cached("toy", prepare_baskets)
    assert len(calls) == 1
    assert_frame_equal(cached.to_frame(), computed.to_frame())
    assert cached.notes == computed.notes

    cache_path = next((tmp_path / "prepared").iterdir())
    cache_path.write_bytes(cache_path.read_bytes()[:500])
    cache.load_cached("toy", prepare_baskets)
    assert len(calls) == 2

    monkeypatch.setattr(cache, "hash_module", lambda path: "other hash")
    cache.load_cached("toy", prepare_baskets)
    assert len(calls) == 3
