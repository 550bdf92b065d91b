from raykb import ids
from raykb.bank.snapshot import Snapshot
from tests.cluster.traffic import traffic
from tests.formats.archives import unpack
from tests.makers import picture
from tests.processes import serving, wait_until


def test_an_upload_migrates_a_served_bank_that_keeps_answering(bank, tmp_path, monkeypatch):
    unpack("format-1", tmp_path)
    monkeypatch.chdir(tmp_path)  # The bank names its encoder by a relative path.
    known, new = (tmp_path / "sent.png").read_bytes(), picture("blue", 80)
    with serving(bank.address, "--shards", 2) as client:

        def nearest(image=known):
            response = client.post("/v1/classify?k=1", files={"image": image})
            assert response.status_code == 200
            return response.json()["predictions"][0]["neighbors"][0]["id"]

        with traffic(nearest, clients=2) as answers:
            wait_until(lambda: answers)
            assert Snapshot.open(bank.address).format == 1
            client.post("/v1/samples", files={"image": ("new.png", new)}, data={"label": "navy"})
            assert (Snapshot.open(bank.address).format, nearest(new)) == (2, ids.of(new))
            so_far = len(answers)
            wait_until(lambda: len(answers) > so_far + 4)
        assert set(answers) == {ids.of(known)}
        assert client.get(f"/v1/samples/{ids.of(known)}").json()["label"] == "yellow"
