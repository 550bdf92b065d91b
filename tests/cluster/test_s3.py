import http.client
import http.server
import itertools
import threading

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import raykb
from tests.cluster.traffic import upload
from tests.makers import counts, hugging_face_file, picture, put, tar_file
from tests.processes import result_of, run


def test_a_long_listing_with_odd_keys(s3, tmp_path, tiny):
    for seed in range(1005):
        put(tmp_path / f"all/rosé wine/été {seed} #1+100%.png", picture("red", seed, size=(4, 4)))
    source, bank = upload(s3, tmp_path / "all", "long list"), raykb.Bank("s3://raykb/the bänk")
    assert bank.add(source, encoder=tiny).labels == {"rosé wine": 1005}
    [answer] = bank.classify(uri := f"{source}/rosé wine/été 7 #1+100%.png", k=1)
    assert answer.neighbors[0].uri == uri
    again = bank.add(source + "/")
    assert (counts(again), again.encoded) == ({"unchanged": 1005}, 0)


@pytest.fixture
def flaky(s3, monkeypatch):
    """Puts a proxy before S3 that fails every fifth request, some after S3 has carried them out."""
    target, numbers = s3.environment["AWS_ENDPOINT_URL"].removeprefix("http://"), itertools.count()
    failures = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def body(self):
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers["Content-Length"] or 0))
            framed, size = b"", None
            while size != 0:
                size = int(line := self.rfile.readline(), 16)
                framed += line + self.rfile.read(size + 2)
            return framed

        def relay(self):
            body, number = self.body(), next(numbers)
            if number % 10 != 0:
                connection = http.client.HTTPConnection(target)
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                status, headers, body = reply.status, dict(reply.getheaders()), reply.read()
            if number % 5 == 0:
                failures.append(self.command)
                status, headers, body = (503 if number % 10 else 500), {}, b""
            self.send_response_only(status)
            headers.pop("Transfer-Encoding", None)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        yield failures
        proxy.shutdown()


@pytest.mark.usefixtures("row_by_row")
def test_every_source_and_output_outlasts_5xx_errors(s3, flaky, photos, tiny, other_tiny):
    put(photos / "lists/list.csv", "path,label\n../red/0000.png,rose\n../gone.png,rose")
    tar_file(photos / "0.tar", {"a.png": picture("red", 70), "a.cls": b"red"})
    hugging_face_file(photos / "hf.parquet")
    root, bank = upload(s3, photos, "flaky"), raykb.Bank("s3://raykb/flaky-bank")
    bank.add(root, f"{root}/0.tar", f"{root}/hf.parquet", encoder=tiny, commit_every=1e-9)
    assert len(bank.add(f"{root}/lists/list.csv").rejected) == 1
    bank.reindex(other_tiny)
    assert bank.info()["labels"] == {"blue": 6, "green": 4, "red": 7, "rose": 1}

    bank.classify(f"{root}/blue", k=3, out="s3://raykb/out/answers.parquet")
    answers = pq.read_table("raykb/out/answers.parquet", filesystem=s3.files)
    assert answers["label"].to_pylist() == ["blue"] * 4
    assert {"GET", "PUT"} <= set(flaky)


def test_a_profile_alone_is_enough_and_no_credential_is_written(
    s3, photos, tmp_path, tiny, monkeypatch
):
    source, settings = upload(s3, photos, "profiled"), s3.environment
    key, secret = settings["AWS_ACCESS_KEY_ID"], settings["AWS_SECRET_ACCESS_KEY"]
    put(tmp_path / ".aws/config", f"[profile shop]\nendpoint_url={settings['AWS_ENDPOINT_URL']}")
    put(
        tmp_path / ".aws/credentials",
        f"[shop]\naws_access_key_id={key}\naws_secret_access_key={secret}",
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", "AWS_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "shop")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / ".aws/config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / ".aws/credentials"))

    assert result_of("add", "s3://raykb/kept/bank", source, "--encoder", tiny)["added"] == 12
    result_of("eval", "s3://raykb/kept/bank", source, "--report", "s3://raykb/kept/report.html")
    files = [
        each
        for each in s3.files.get_file_info(fs.FileSelector("raykb/kept", recursive=True))
        if each.is_file
    ]
    written = b"".join(s3.files.open_input_file(file.path).read() for file in files)
    assert b"<article" in written
    assert source.encode() in written
    assert key.encode() not in written
    assert secret.encode() not in written


@pytest.mark.parametrize("wrong", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_are_refused_without_being_shown(s3, wrong):
    done = run("info", "s3://raykb/bank", **{wrong: "not-the-right-one"})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "403 Forbidden" in done.stderr
    assert "not-the-right-one" not in done.stderr
    assert s3.environment["AWS_ACCESS_KEY_ID"] not in done.stderr


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(raykb.RaykbError, match="s3://no-such-bucket"):
        raykb.Bank("s3://no-such-bucket/bank").info()
