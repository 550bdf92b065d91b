"""Reads the AWS settings in one place, so that Arrow, Lance and botocore reach the same store."""

import configparser
import functools
import os
import re
from pathlib import Path
from typing import Any

from pyarrow import fs

_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def _setting(variables: tuple[str, ...], key: str) -> str | None:
    """The first of these environment variables that is set, or else `key` in the AWS profile."""
    for variable in variables:
        if value := os.environ.get(variable):
            return value
    config = configparser.RawConfigParser(strict=False)
    config.read(Path(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")).expanduser())
    profile = os.environ.get("AWS_PROFILE", "default")
    return config.get(
        "default" if profile == "default" else f"profile {profile}", key, fallback=None
    )


def _endpoint() -> str | None:
    return _setting(("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"), "endpoint_url")


def _region(bucket: str) -> str:
    if _endpoint():
        return _setting(("AWS_REGION", "AWS_DEFAULT_REGION"), "region") or "us-east-1"
    return _aws_region(bucket)


@functools.cache
def _aws_region(bucket: str) -> str:
    return str(fs.resolve_s3_region(bucket))


def _account() -> tuple[str | None, ...]:
    """Part of the key of each cached client, so that new credentials get a new client."""
    return tuple(os.environ.get(name) for name in ("AWS_PROFILE", *_SECRETS))


def filesystem(bucket: str) -> fs.S3FileSystem:
    return _filesystem(_endpoint(), _region(bucket), _account())


@functools.lru_cache(maxsize=8)
def _filesystem(endpoint: str | None, region: str, _account: object) -> fs.S3FileSystem:
    # The SDK finds the credentials, and renews those that expire.
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        request_timeout=60,
        allow_delayed_open=True,  # A small file is one PUT, which is safe to repeat.
    )


def raw_client(bucket: str) -> Any:
    """botocore's client, which sends a key exactly as it is."""
    return _raw_client(_endpoint(), _region(bucket), _account())


@functools.lru_cache(maxsize=8)
def _raw_client(endpoint: str | None, region: str, _account: object) -> Any:
    from botocore.session import Session

    return Session().create_client("s3", region_name=region, endpoint_url=endpoint)


def lance_options(bucket: str) -> dict[str, str]:
    options = {"aws_region": _region(bucket)}
    if endpoint := _endpoint():
        options |= {
            "aws_endpoint": endpoint,
            "allow_http": str(endpoint.startswith("http:")).lower(),
        }
    return options


def without_credentials(message: str) -> str:
    """Hides credentials from logs. S3's errors quote the access key and the signed request."""
    message = re.sub(r"(?s)<\?xml.*?<Code>(\w+)</Code>.*", r"\1", message)
    for name in _SECRETS:
        if secret := os.environ.get(name):
            message = message.replace(secret, "***")
    return message
