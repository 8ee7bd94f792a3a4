"""The variables that lead a loader's S3 client to the bucket, and keep the user's keys from it."""

import configparser
import os
import re
from contextlib import suppress
from pathlib import Path

REGION = "us-east-1"
_OF_S3 = re.compile(r"(AWS|S3|FSSPEC_S3A?|MINIO|R2|RCLONE)_|BOTO_|MSC_CONFIG$", re.IGNORECASE)
_RETRIES = ("max_attempts", "retry_mode", "defaults_mode")
"""The user's settings that decide what a fault does. They hold no secret, and are kept."""


def stand_in_environment(keys: tuple[str, str], folder: Path) -> dict[str, str]:
    """Return this process's variables, with `keys` in place of the user's.

    The clients' files of settings are written to `folder`.
    """
    kept = {f"AWS_{name.upper()}" for name in _RETRIES}
    variables = {k: v for k, v in os.environ.items() if k in kept or not _OF_S3.match(k)}
    _write_profiles(folder / "config", keys)
    direct = [variables.get("no_proxy") or variables.get("NO_PROXY"), "127.0.0.1"]
    return (
        variables
        | dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, direct)))
        | {
            "AWS_ACCESS_KEY_ID": keys[0],
            "AWS_SECRET_ACCESS_KEY": keys[1],
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ALLOW_HTTP": "true",  # For obstore and Lance.
            "AWS_CONFIG_FILE": str(folder / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "FSSPEC_CONFIG_DIR": str(folder / "none"),
        }
    )


def endpoint_variables(port: int) -> dict[str, str]:
    """Return the endpoint under the names that Amazon's clients, Arrow's and Mosaic's read."""
    names = "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT", "S3_ENDPOINT_URL"
    return dict.fromkeys(names, f"http://127.0.0.1:{port}")


def _write_profiles(path: Path, keys: tuple[str, str]) -> None:
    """Give each of the user's profiles the stand-in keys, so that code that names one runs."""
    config = _read(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
    credentials = _read(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
    profiles = {s.removeprefix("profile ").strip(): config[s] for s in config.sections()}
    stand_ins = configparser.RawConfigParser()
    for name in {"default", *profiles, *credentials.sections()}:
        # The variable that chose a profile is gone, so that one becomes the default.
        chosen = os.environ.get("AWS_PROFILE", name) if name == "default" else name
        own = dict(profiles.get(chosen, ()))
        stand_ins[name if name == "default" else f"profile {name}"] = {
            "aws_access_key_id": keys[0],
            "aws_secret_access_key": keys[1],
            "region": REGION,
        } | {key: own[key] for key in _RETRIES if key in own}
    with path.open("w", encoding="utf-8") as file:
        stand_ins.write(file)


def _read(path: str) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(strict=False)
    # The user's client could not read such a file either, and the error would quote its secrets.
    with suppress(configparser.Error, UnicodeError):
        parser.read(Path(path).expanduser(), encoding="utf-8-sig")
    return parser
