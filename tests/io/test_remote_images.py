"""https:// and s3://, against servers on loopback."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fracdask as fd
from tests.helpers import cube, write_raster
from tests.io.products import REFLECTANCE, item, safe

STORED = np.random.default_rng(0).integers(1, 9000, (3, 200, 300)).astype("int16")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for year in (2020, 2021):
        write_raster(folder / f"scene_{year}.tif", STORED, driver="COG", blocksize=128)
    fd.write(fd.stack(cube(STORED)), folder / "cube.nc")
    fd.write(fd.stack(cube(STORED)), folder / "cube.zarr")
    safe(folder, "05.00").rename(folder / "tile.SAFE")
    (folder / "item.json").write_text(json.dumps(item({"data": {"href": "scene_2020.tif"}})))
    return folder


@contextlib.contextmanager
def server(folder, argument, **environment):
    command = [sys.executable, "-P", Path(__file__).with_name("servers.py"), argument]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(command, cwd=folder, **pipes) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            port = int(process.stdout.readline())
            for name, value in environment.items():
                patch.setenv(name, str(value).format(port=port))
            yield port
        finally:
            process.kill()


@pytest.fixture(scope="module")
def web(folder, tmp_path_factory):
    authority, keys = pytest.importorskip("trustme").CA(), tmp_path_factory.mktemp("keys")
    authority.cert_pem.write_to_path(keys / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(keys / "own.pem")
    trust = dict.fromkeys(
        ("GDAL_CURL_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"), keys / "ca.pem"
    )
    with server(folder, keys / "own.pem", GDAL_HTTP_RETRY_DELAY=0.01, **trust) as port:
        yield f"https://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def bucket(folder):
    pytest.importorskip("moto.server")
    import boto3

    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_REGION": "us-east-1"}
    endpoints = dict.fromkeys(
        ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), "http://127.0.0.1:{port}"
    )
    with server(folder, "s3", AWS_EC2_METADATA_DISABLED="true", **keys, **endpoints) as port:
        session = boto3.Session("test", "test", region_name="us-east-1")
        client = session.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        client.create_bucket(Bucket="images")
        for file in filter(Path.is_file, folder.rglob("*")):
            client.put_object(
                Bucket="images", Key=str(file.relative_to(folder)), Body=file.read_bytes()
            )
        yield "s3://images"


@pytest.fixture(params=["web", "bucket"])
def root(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("name", ["scene_2020.tif", "cube.nc", "cube.zarr", "item.json"])
def test_remote_files_equal_local_ones(root, name):
    image = fd.open_image(f"{root}/{name}", chunks=(128, 300))
    assert_array_equal(image, STORED)
    assert fd.open_image(f"{root}/{name}", chunks=(128, 300)).data.name == image.data.name


def test_a_product_by_its_metadata_file(root):
    image = fd.open_image(f"{root}/tile.SAFE/MTD_MSIL2A.xml", bands=["B02", "B12"])
    assert_allclose(image[:, 5, 5], REFLECTANCE[[0, 9]], atol=1e-7)


def test_a_glob_on_s3(bucket):
    assert fd.open_image(f"{bucket}/scene_*.tif")["time"].dt.year.values.tolist() == [2020, 2021]


def test_a_missing_file_is_named_without_its_signature(root):
    with pytest.raises(fd.InputError, match="absent.tif cannot be read") as caught:
        fd.open_image(f"{root}/absent.tif" + "?sig=secret" * root.startswith("https"))
    assert "secret" not in str(caught.value)


def test_signatures_are_not_kept(web):
    image = fd.open_image(f"{web}/scene_2020.tif?sig=secret")
    assert_array_equal(image, STORED)
    assert "secret" not in str(image.attrs)


def test_a_server_that_fails_for_a_while_is_outlasted(web, folder):
    image = fd.open_image(f"{web}/scene_2021.tif")
    for number in range(6):
        (folder / f"{number}.failure").touch()
    assert_array_equal(image, STORED)
    assert not list(folder.glob("*.failure"))


def test_a_replaced_file_is_read_anew(web, folder):
    before = fd.open_image(f"{web}/{write_raster(folder / 'changing.tif', STORED).name}").compute()
    name = fd.open_image(f"{web}/changing.tif").data.name
    os.utime(write_raster(folder / "changing.tif", STORED + 1), (1e9, 1e9))
    after = fd.open_image(f"{web}/changing.tif")
    assert after.data.name != name
    assert_array_equal(after, before + 1)
