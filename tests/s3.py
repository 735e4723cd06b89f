"""An S3 server on loopback, in the tests' own process."""

import contextlib

import pytest


@contextlib.contextmanager
def s3_endpoint(bucket):
    """Serve one empty bucket to the key and secret 'test', and yield the server's address."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    import boto3

    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        session = boto3.Session("test", "test", region_name="us-east-1")
        session.client("s3", endpoint_url=endpoint).create_bucket(Bucket=bucket)
        yield endpoint
    finally:
        server.stop()
