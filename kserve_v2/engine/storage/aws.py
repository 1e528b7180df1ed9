"""S3's settings, from the variables and files of the AWS tools and of KServe."""

import os
from configparser import Error, RawConfigParser
from pathlib import Path

_OFF = ("0", "false")


def s3_settings(endpoint: str) -> dict[str, str]:
    """Those that obstore would not find by itself. `endpoint` is the URL's own, if it has one."""
    env, profile = os.environ.get, _profile()
    endpoint = (
        endpoint
        or env("AWS_ENDPOINT_URL_S3")
        or env("AWS_ENDPOINT_URL")
        or env("AWS_ENDPOINT")
        or env("S3_ENDPOINT")
        or profile.get("endpoint_url", "")
    )
    if endpoint and "://" not in endpoint:
        scheme = "http" if env("S3_USE_HTTPS", "").lower() in _OFF else "https"
        endpoint = f"{scheme}://{endpoint}"
    settings = {
        "endpoint": endpoint.rstrip("/"),
        "aws_endpoint_url_s3": endpoint.rstrip("/"),
        "region": env("AWS_REGION") or env("AWS_DEFAULT_REGION") or profile.get("region"),
    }
    if not env("AWS_ACCESS_KEY_ID"):
        for key in ("access_key_id", "secret_access_key", "session_token"):
            settings[key] = profile.get(f"aws_{key}")
        if env("AWS_PROFILE") and not settings["access_key_id"]:
            raise ValueError(
                f"the profile {env('AWS_PROFILE')!r} has no aws_access_key_id; "
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or unset AWS_PROFILE"
            )
    return {key: value for key, value in settings.items() if value}


def _profile() -> dict[str, str]:
    name = os.environ.get("AWS_PROFILE") or "default"
    values: dict[str, str] = {}
    for variable, usual, sections in (
        ("AWS_CONFIG_FILE", "~/.aws/config", (name, f"profile {name}")),
        ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", (name,)),
    ):
        file, parser = os.environ.get(variable) or usual, RawConfigParser(strict=False)
        try:
            parser.read(Path(file).expanduser())
        except RuntimeError:  # A container's user may have no home.
            continue
        except Error:  # Its message would quote the line, which may be a key.
            raise ValueError(f"{file} is not in INI form; correct it") from None
        for section in filter(parser.has_section, sections):
            values.update(parser[section])
    return values
