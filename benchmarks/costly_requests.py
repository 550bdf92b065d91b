"""Sends a local server many of the largest requests at once, and reports its processes' peaks."""

import argparse
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from raykb import limits
from raykb.bank.snapshot import Snapshot
from tests.cluster.traffic import replicas_on
from tests.makers import picture, random_vectors
from tests.processes import memory_of, reset_peak, serving

CLIENTS = 16
JSON, FORM = "application/json", "multipart/form-data; boundary=b"


def requests(dimension):
    """The name, route, content type and body of each."""
    vectors = random_vectors(int(0.95 * limits.JSON_VALUES) // dimension, dimension).tolist()
    most = {"vectors": vectors[: limits.REQUEST_NEIGHBORS // limits.K], "k": limits.K}
    yield "The most neighbors", "/v1/search", JSON, json.dumps(most).encode()
    yield "The most numbers", "/v1/search", JSON, json.dumps({"vectors": vectors, "k": 1}).encode()
    yield (
        "Wrong JSON",
        "/v1/search",
        JSON,
        json.dumps({"vectors": [["a" * 16] * 1_500_000]}).encode(),
    )
    start = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'
    padded = picture(format="JPEG") + bytes(limits.FORM_BYTES - 10**6)
    yield "The largest form", "/v1/classify", FORM, start + padded + b"\r\n--b--\r\n"


def measure(client, dimension):
    [encoder] = replicas_on(client.server, "Encoder")
    processes = {
        "proxy": next(p for p in client.server.family() if "ProxyActor" in " ".join(p.cmdline())),
        "router": replicas_on(client.server, "Router")[0],
        "shard": replicas_on(client.server, "Shard")[0],
        "encoder": encoder,
        "decoding": encoder.children()[0],
    }

    def megabytes(figure):
        return {name: memory_of(process, figure) // 10**6 for name, process in processes.items()}

    print("At rest:", megabytes("VmRSS"), flush=True)
    for name, path, kind, body in requests(dimension):
        for process in processes.values():
            reset_peak(process)
        with ThreadPoolExecutor(CLIENTS) as pool:
            headers = {"Content-Type": kind}
            sent = [
                pool.submit(client.post, path, content=body, headers=headers, timeout=None)
                for _ in range(CLIENTS)
            ]
        statuses = Counter(each.result().status_code for each in sent)
        print(f"{name}: {dict(statuses)}, peaks {megabytes('VmHWM')}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", help="with an encoder, and 1,000 samples or more")
    bank = parser.parse_args().bank
    with serving(bank, "--shards", 1) as client:
        client.post("/v1/classify", files={"image": picture()}, timeout=None).raise_for_status()
        measure(client, Snapshot.open(bank).fingerprint.dimension)
