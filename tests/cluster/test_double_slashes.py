"""Keys with //. SeaweedFS can't hold them, so these tests have a read-only S3 of their own."""

import http.server
import os
import threading
from urllib.parse import parse_qsl, quote, unquote
from xml.sax.saxutils import escape

import pytest

from raykb import RaykbError
from tests.makers import counts, picture, tar_file

ROOT = "s3://store"


def listing(objects, query):
    """ListObjectsV2, two entries to a page."""
    prefix, entries = query.get("prefix", ""), {}
    encoding = query.get("encoding-type")
    written = quote if encoding else escape
    for key in sorted(key for key in objects if key.startswith(prefix)):
        name, slash, _ = key.removeprefix(prefix).partition("/")
        if slash and query.get("delimiter"):
            folder = f"{prefix}{name}/"
            entries[folder] = f"<CommonPrefixes><Prefix>{written(folder)}</Prefix></CommonPrefixes>"
        else:
            entries[key] = (
                f"<Contents><Key>{written(key)}</Key><Size>{len(objects[key])}</Size>"
                "<LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>"
            )
    start = int(query.get("continuation-token", 0))
    page, more = list(entries.values())[start : start + 2], start + 2 < len(entries)
    facts = f"<KeyCount>{len(page)}</KeyCount><IsTruncated>{str(more).lower()}</IsTruncated>"
    facts += f"<NextContinuationToken>{start + 2}</NextContinuationToken>" * more
    facts += "<EncodingType>url</EncodingType>" * bool(encoding)
    return f"<ListBucketResult>{facts}{''.join(page)}</ListBucketResult>".encode()


@pytest.fixture
def objects(monkeypatch):
    """The bytes under each key of the bucket."""
    stored = {}

    class Store(http.server.BaseHTTPRequestHandler):
        def reply(self):
            path, _, query = self.path.partition("?")
            key, status = unquote(path).removeprefix("/store").removeprefix("/"), 200
            body = stored.get(key) if key else listing(stored, dict(parse_qsl(query)))
            if body is None:
                status, body = 404, b"<Error><Code>NoSuchKey</Code></Error>"
            elif part := self.headers["Range"]:
                first, last = map(int, part.removeprefix("bytes=").split("-"))
                status, body = 206, body[first : last + 1]
            self.send_response_only(status)
            self.send_header("Content-Length", len(body))
            self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD = reply

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "some-key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "some-secret")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield stored
        server.shutdown()


@pytest.mark.parametrize("top", ["photos/", ""])
def test_a_folder_holds_the_keys_with_double_slashes(objects, bank, tiny, top):
    keys = ["red/0.png", "red//0.png", "red///é 1+.png", "/red/2.png", "/blue//3.png", "blue/4.png"]
    objects.update({top + key: picture("red", seed) for seed, key in enumerate(keys)})
    objects.update({f"{top}red/": b"", f"{top}red//": b""})  # As a console marks folders.
    added = bank.add(f"{ROOT}/{top}", encoder=tiny)
    assert (added.labels, counts(added)) == ({"red": 4, "blue": 2}, {"added": 6})
    again = bank.add(f"{ROOT}/{top}")
    assert (counts(again), again.encoded) == ({"unchanged": 6}, 0)
    [answer] = bank.classify(uri := f"{ROOT}/{top}red//0.png", k=1)
    assert answer.neighbors[0].uri == uri


def test_manifests_and_shards_may_have_such_keys(objects, bank, tiny, tmp_path):
    rows = f"path,label\nred/0.png,red\n{ROOT}/other//1.png,red\n{ROOT}/other//gone.png,red"
    shard = tar_file(tmp_path / "0.tar", {"a.png": picture("blue"), "a.cls": b"blue"})
    objects["data//set/list.csv"], objects["data//0.tar"] = rows.encode(), shard.read_bytes()
    objects["data//set/red/0.png"], objects["other//1.png"] = picture(seed=0), picture(seed=1)
    added = bank.add(f"{ROOT}/data//set/list.csv", f"{ROOT}/data//0.tar", encoder=tiny)
    assert added.labels == {"red": 2, "blue": 1}
    assert [each["uri"] for each in added.rejected] == [f"{ROOT}/other//gone.png"]
    with pytest.raises(RaykbError, match="single slashes"):
        bank.export(f"{ROOT}/out//all.parquet")
