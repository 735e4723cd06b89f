"""Web servers and object stores: their addresses, and one set of settings for GDAL and obstore."""

import functools
import json
import os
import re
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

import dask

# The schemes of object stores, with the prefix of their variables in the environment.
CLOUDS = {"s3": "AWS", "gs": "GS", "az": "AZURE"}
_BUCKETS = tuple(f"{scheme}://" for scheme in CLOUDS)
_SETTINGS = ("AWS_", "GS_", "GOOGLE_", "AZURE_", "CPL_GS_", "SSL_CERT_")
# The parts of a query that grant access: of S3, Google, CloudFront, Azure, and plain tokens.
_SIGNATURE = re.compile(
    r"x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
    r"|sig|s[eiprstv]|sip|spr|srt|sdd|ses|scid|sa?uoid|saoid|sk\w+|(access_)?token",
    re.IGNORECASE,
)


def is_bucket(path: str) -> bool:
    """Tell an address on S3, Google Cloud Storage or Azure, where files can be listed."""
    return path.startswith(_BUCKETS)


def is_remote(path: str) -> bool:
    """Tell an address on the web or in an object store from a path."""
    return is_bucket(path) or path.startswith(("https://", "http://"))


def split_query(path: str) -> tuple[str, str]:
    """Split a web address before the "?" that may sign it. Any other path has no query."""
    address = path.partition("?")[0] if path.startswith(("https://", "http://")) else path
    return address, path[len(address) :]


def unsigned(path: str) -> str:
    """Drop what an address gets anew each time that it is signed, and keep what selects content."""
    if not path.startswith(("https://", "http://")):
        return path
    parts = urlsplit(path)
    kept = (p for p in parts.query.split("&") if not _SIGNATURE.fullmatch(p.partition("=")[0]))
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="&".join(kept)).geturl()


def stall_seconds() -> int:
    """Return how long a server may be silent before a request counts as failed."""
    return max(1, round(dask.config.get("fracdask.stall-seconds", 10)))


def is_anonymous(scheme: str) -> bool:
    """Tell whether the environment asks to read a cloud's public buckets without credentials."""
    wish = os.environ.get(f"{CLOUDS[scheme]}_NO_SIGN_REQUEST", "")
    return wish.upper() in ("YES", "TRUE", "ON", "1")


def has_keys(scheme: str) -> bool:
    """Tell whether the environment holds credentials for a cloud."""
    names = {
        "s3": ["AWS_ACCESS_KEY_ID"],
        "gs": ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT"],
        "az": ["AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_SAS_TOKEN"],
    }
    return any(map(os.environ.get, names[scheme])) or (
        scheme == "az" and "account_key" in _from_environment(scheme)
    )


def _from_environment(scheme: str) -> dict[str, Any]:
    """Translate the variables that GDAL or AWS's tools read, and that obstore does not."""
    variable = os.environ.get
    if scheme == "s3":
        found = {"endpoint": variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")}
    elif scheme == "gs":
        found = {"base_url": variable("CPL_GS_ENDPOINT", "").rstrip("/")}
    else:
        text = variable("AZURE_STORAGE_CONNECTION_STRING", "")
        entries = dict(entry.split("=", 1) for entry in text.split(";") if "=" in entry)
        found = {
            "account_name": entries.get("AccountName") or variable("AZURE_STORAGE_ACCOUNT"),
            "account_key": entries.get("AccountKey"),
            "sas_key": entries.get("SharedAccessSignature"),
            "endpoint": entries.get("BlobEndpoint", "").rstrip("/"),
        }
    return {name: value for name, value in found.items() if value}


def gdal_options(path: str) -> dict[str, Any]:
    """Return GDAL's settings for an address, or for a file that may refer to some."""
    options: dict[str, Any] = {
        "GDAL_HTTP_MAX_RETRY": 3,
        "GDAL_HTTP_RETRY_DELAY": 0.5,
        "GDAL_HTTP_CONNECTTIMEOUT": stall_seconds(),
        "GDAL_HTTP_LOW_SPEED_TIME": stall_seconds(),
        "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    }
    options = {name: value for name, value in options.items() if name not in os.environ}
    # GDAL would remember a failure, or a file's earlier content, for the life of the process.
    options["CPL_VSIL_CURL_NON_CACHED"] = "/vsis3/:/vsigs/:/vsiaz/:/vsicurl/"
    if path.startswith("s3://") and (endpoint := _from_environment("s3").get("endpoint")):
        scheme, _, host = endpoint.rstrip("/").partition("://")
        options.update(AWS_S3_ENDPOINT=host, AWS_HTTPS=scheme == "https", AWS_VIRTUAL_HOSTING=False)
    if path.startswith("gs://") and (endpoint := _from_environment("gs").get("base_url")):
        options["CPL_GS_ENDPOINT"] = f"{endpoint}/"
    return options


def object_store(url: str, **given: Any) -> tuple[Any, str]:
    """Connect to the server of an address; give an obstore store and the key within it.

    ``given`` are keywords of obstore's store for that cloud, which outrank the environment.
    """
    parts = urlsplit(url)
    if parts.scheme in CLOUDS:
        root = f"{parts.scheme}://{parts.netloc}"
        key = url.removeprefix(root)
    else:
        root, key = parts._replace(path="").geturl(), unquote(parts.path)
    settings = tuple(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    return _connect(root, json.dumps(given), stall_seconds(), settings, os.getpid()), key.strip("/")


@functools.lru_cache(maxsize=64)
def _connect(root: str, keywords: str, stall: int, _environment: tuple, _process: int) -> Any:
    from obstore.store import AzureStore, GCSStore, HTTPStore, S3Store

    given, (scheme, _, bucket) = json.loads(keywords), root.partition("://")
    client = {"allow_http": True, "read_timeout": f"{stall}s", "timeout": "1h"}
    options: dict[str, Any] = {
        "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=1.5 * stall)},
        **given,
        "client_options": client | given.get("client_options", {}),
    }
    if scheme not in CLOUDS:
        return HTTPStore.from_url(root, **options)
    anonymous = {"skip_signature": True} if is_anonymous(scheme) else {}
    kind: Any = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}[scheme]
    return kind(bucket, **_from_environment(scheme) | anonymous | options)
