"""`raykb serve`: its options and its output."""

import contextlib
import sys
from typing import Annotated, Any

from typer import Option

import raykb
from raykb.cli import options, printing


def serve(
    bank: options.BankPath,
    shards: options.Shards = None,
    at: options.At = None,
    replicas: Annotated[int, Option(help="Copies of each shard.")] = 1,
    encoders: Annotated[
        int | None, Option(help="Copies of the encoder.  [default: as --replicas]")
    ] = None,
    log_answers: Annotated[
        str | None, Option(metavar="PATH", help="Keep each answer, in a file or an S3 folder.")
    ] = None,
    host: Annotated[str, Option(help="The interface to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    address: options.Address = None,
    json: options.Json = False,
) -> None:
    """Show the web page and answer over HTTP, until interrupted."""

    def announce(server: dict[str, Any]) -> None:
        display.close()
        if json:
            printing.as_json(server)
        else:
            print("Serving {samples:,} samples. The page: {page}".format(**server))
            print(f"Token: {server['token'] or 'from RAYKB_TOKEN'}")
        sys.stdout.flush()

    with contextlib.ExitStack() as display:
        progress = display.enter_context(printing.progress())
        raykb.Bank(bank, ray_address=address, progress=progress).serve(
            shards=shards,
            at=at,
            replicas=replicas,
            encoders=encoders,
            log_answers=log_answers,
            host=host,
            port=port,
            on_ready=announce,
        )
