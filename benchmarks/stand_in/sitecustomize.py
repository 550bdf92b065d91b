"""A stand-in for a GPU, for every Python process that has this folder on its PYTHONPATH.

Its encoder sleeps for STAND_IN_SECONDS an image, and notes each batch in the file STAND_IN_LOG.
"""

import json
import os
import time

import numpy as np

from raykb import encoders, gpus


def load(fingerprint, threads=None):
    def encode(pixels):
        import ray

        start = time.time()
        time.sleep(len(pixels) * float(os.environ["STAND_IN_SECONDS"]))
        batch = {
            "node": ray.util.get_node_ip_address(),
            "has_gpu": encoders.has_gpu(),
            "images": len(pixels),
            "start": start,
            "end": time.time(),
        }
        with open(os.environ["STAND_IN_LOG"], "a") as log:
            print(json.dumps(batch), file=log)
        # Each image's first numbers, so that similar images get similar vectors.
        vectors = 1 + pixels.reshape(len(pixels), -1)[:, : fingerprint.dimension].astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode


encoders.load = load
gpus.torch_can_use_gpu = lambda: True
gpus.has_gpu = lambda: False  # Shards search on the CPU. `encoders.has_gpu` stays the real one.
