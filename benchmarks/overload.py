"""Offers a local server ten times the images that it can take, and watches its memory."""

import argparse
import asyncio
import io
import time
from collections import Counter
from pathlib import Path

import aiohttp

from tests.processes import TOKEN, serving

SECONDS, IMAGES = 30, 4


def memory(client):
    return sum(process.memory_full_info().pss for process in client.server.family()) / 1e6


async def measure(client, image):
    async def ask():
        form = aiohttp.FormData([("image", io.BytesIO(image)) for _ in range(IMAGES)])
        async with session.post(f"{client.base_url}/v1/classify", data=form) as response:
            await response.read()
            return response.status

    async def capacity():
        start = time.perf_counter()
        assert set(await asyncio.gather(*(ask() for _ in range(40)))) == {200}
        return 40 / (time.perf_counter() - start)

    headers, unlimited = {"Authorization": f"Bearer {TOKEN}"}, aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=headers, connector=unlimited) as session:
        rate = await capacity()
        print(f"Before: {rate * IMAGES:.1f} images/s, {memory(client):.0f} MB in all processes")
        requests, start, readings = [], time.perf_counter(), []
        for third in (1, 2, 3):
            while (elapsed := time.perf_counter() - start) < SECONDS * third / 3:
                due = int(10 * rate * elapsed) - len(requests)
                requests += [asyncio.create_task(ask()) for _ in range(due)]
                await asyncio.sleep(0.01)
            readings.append(round(memory(client)))
        print(f"At ten times that: {Counter(await asyncio.gather(*requests))}, {readings} MB")
        print(f"After: {await capacity() * IMAGES:.1f} images/s, {memory(client):.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank")
    parser.add_argument("image", type=Path)
    arguments = parser.parse_args()
    with serving(arguments.bank) as client:
        asyncio.run(measure(client, arguments.image.read_bytes()))
