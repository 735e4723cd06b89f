"""Searching a STAC API, with a signing service, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from click.testing import CliRunner
from rasterio.warp import transform_bounds

import fracdask as fd
from benchmarks import archive
from fracdask.cli.main import main
from fracdask.io.imagery import catalogues
from tests.faults import contents
from tests.helpers import run
from tests.io.faulty_server import serving

TILE = (400000, 5799920, 400080, 5800000)
DEGREES = transform_bounds(32633, 4326, *TILE)
DAYS = pd.date_range("2020-01-31", "2021-12-31", freq="ME")


class Api(BaseHTTPRequestHandler):
    """Pages of five items. The server holds ``items``, ``failures`` and the ``queries`` it got."""

    def do_GET(self):
        self.answer(dict(parse_qsl(urlsplit(self.path).query)))

    def do_POST(self):
        if "POST" not in self.server.methods:
            return self.send_error(405)
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def answer(self, query):
        server, path = self.server, urlsplit(self.path).path
        if path == "/search" and query.get("start") and server.failures:
            return self.send_error(server.failures.pop())
        if path == "/search":
            body = self.page(query)
        elif path.startswith("/token/"):
            server.signed.append(path)
            body = {"msft:expiry": "2100-01-01T00:00:00Z", "token": "se=2100&sp=r&sig=secret"}
        elif path == "/collections":
            extent = {"spatial": {"bbox": [DEGREES]}, "temporal": {"interval": [[None, None]]}}
            known = {"type": "Collection", "stac_version": "1.0.0", "id": "optical", "links": []}
            body = {"collections": [known | {"description": "", "license": "", "extent": extent}]}
        else:
            links = [
                {"rel": "search", "href": f"{server.url}/search", "method": method}
                | {"type": "application/geo+json"}
                for method in server.methods
            ]
            links.append({"rel": "data", "href": f"{server.url}/collections"})
            classes = [f"https://api.stacspec.org/v1.0.0/{part}" for part in server.conforms]
            body = {"type": "Catalog", "stac_version": "1.0.0", "id": server.name, "links": links}
            body |= {"description": "", "conformsTo": classes}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def page(self, query):
        server, start = self.server, int(query.get("start", 0))
        server.queries.append(query)
        first, last = query.get("datetime", "../..").split("/")
        found = [
            item
            for item in server.items
            if first <= item["properties"]["datetime"] <= last.replace("..", "9")
            and item["collection"] in query["collections"]
        ]
        collection = found[0]["collection"] if found else ""
        following = {"datetime": f"{first}/{last}", "collections": collection}
        href = f"{server.url}/search?{urlencode(following | {'start': start + server.step})}"
        links = [{"rel": "next", "href": href}] if start + 5 < len(found) else []
        return {"type": "FeatureCollection", "features": found[start : start + 5], "links": links}

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("scenes"), []
    grid = {"crs": "EPSG:32633", "transform": rasterio.transform.from_bounds(*TILE, 8, 8)}
    for number, day in enumerate(DAYS):
        with rasterio.open(
            folder / f"{number}.tif", "w", "GTiff", 8, 8, 1, dtype="float32", **grid
        ) as f:
            f.write(np.full((1, 8, 8), number, np.float32))
        facts = {"datetime": f"{day:%Y-%m-%d}T10:00:00Z", "eo:cloud_cover": 4 * number}
        made.append(
            {"type": "Feature", "stac_version": "1.0.0", "id": f"../scene.{number}", "links": []}
            | {"collection": "optical", "properties": facts, "bbox": DEGREES}
            | {"geometry": shapely.geometry.mapping(shapely.box(*DEGREES))}
            | {"assets": {"red": {"href": str(folder / f"{number}.tif"), "type": "image/tiff"}}}
        )
    return made[::-1]


@contextlib.contextmanager
def catalogue_of(items):
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.items, server.failures, server.queries, server.signed = items, [], [], []
        server.name, server.methods, server.step = "loopback", ("GET", "POST"), 5
        server.conforms = ("core", "item-search", "collections")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def api(items):
    with catalogue_of(items) as server:
        yield server


@pytest.mark.parametrize("methods", [("GET",), ("GET", "POST")])
def test_every_page_is_followed_through_failures(api, methods):
    api.methods, api.failures, api.step = methods, [503, 429], 4  # pages overlap by one
    with pytest.warns(fd.Notice, match="Found 24 scenes of optical .* 2020-01-31 to 2021-12-31"):
        found = fd.search(api.url, "optical", bounds=DEGREES)
    assert fd.open_image(found).values[:, 0, 0, 0].tolist() == list(range(24))


@pytest.mark.parametrize(
    ("dates", "count"),
    [
        (2021, 12),
        ("2020/2021", 24),
        ("2020-02", 1),
        ("2020-11/2021-01-31", 3),
        ("2021-06/..", 7),
        ((None, "2020-03"), 3),
    ],
)
def test_both_ends_of_the_dates_are_included_whole(api, dates, count):
    assert len(fd.search(api.url, "optical", dates=dates)) == count


def test_cloudy_scenes_are_left_out_and_counted(api):
    with pytest.warns(fd.Notice, match="Found 6 scenes .* Left out 18 with more cloud"):
        fd.search(api.url, "optical", max_cloud=20)


def test_places_are_sent_in_degrees(api):
    fd.search(api.url, "optical", bounds=TILE, crs=32633)
    np.testing.assert_allclose(api.queries[0]["bbox"], DEGREES, atol=1e-7)
    api.queries.clear()
    with pytest.raises(fd.InputError, match="no scenes"):
        fd.search(api.url, "optical", bounds=(179, -17, -179, -16))
    assert api.queries[0]["bbox"] == [179, -17, -179, -16]


def test_a_region_keeps_only_scenes_that_touch_it(api):
    around = shapely.box(*DEGREES).buffer(0.02) - shapely.box(*DEGREES).buffer(0.01)
    with pytest.raises(fd.InputError, match="no scenes"):
        fd.search(api.url, "optical", region=around)
    assert len(fd.search(api.url, "optical", region=around.envelope)) == 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dates": "2019-2024"}, "neither a year nor a date"),
        ({"dates": "2021/2020"}, "ends before"),
        ({"bounds": TILE}, "degrees. For another CRS"),
        ({"max_cloud": 0.2}, "percentage"),
        ({"collection": "opticl"}, "Did you mean 'optical'"),
        ({"collection": ["optical", "radar"]}, "Unknown collection 'radar'"),
    ],
)
def test_bad_searches_name_their_cause(api, options, message):
    with pytest.raises(fd.InputError, match=message):
        fd.search(api.url, **{"collection": "optical"} | options)


def test_a_search_that_cannot_be_completed_gives_no_scenes(api, monkeypatch):
    api.failures = [403]
    with pytest.raises(fd.InputError, match="cannot be searched"):
        fd.search(api.url, "optical")
    api.step = 0
    with pytest.raises(fd.InputError, match="repeat themselves"):
        fd.search(api.url, "optical")
    api.step = 5
    monkeypatch.setattr(catalogues, "MOST_SCENES", 7)
    with pytest.raises(fd.InputError, match="More than 7 scenes"):
        fd.search(api.url, "optical")
    api.conforms = ("core",)
    with pytest.raises(fd.InputError, match="offers no search"):
        fd.search(api.url, "optical")


def test_only_a_catalogue_that_needs_it_is_signed(api, monkeypatch):
    from planetary_computer.settings import Settings

    monkeypatch.setattr(Settings, "get", lambda: Settings(None, f"{api.url}/token"))
    href = "https://account.blob.core.windows.net/container/red.tif"  # it is never opened
    api.items = [item | {"assets": {"red": {"href": href}}} for item in api.items]
    assert fd.search(api.url, "optical")[0].assets["red"].href == href
    api.name = "microsoft-pc"
    signed = {item.assets["red"].href for item in fd.search(api.url, "optical")}
    assert signed == {f"{href}?se=2100&sp=r&sig=secret"}
    assert api.signed == ["/token/account/container"]


def test_commands_search_with_bounds_in_degrees(api):
    west, south, east, north = DEGREES
    box = f"{west},{south},{(west + east) / 2 - 1e-4},{north}"
    words = ["--catalog", api.url, "--collection", "optical", "--dates", "2021", "--bounds", box]
    result = CliRunner().invoke(main, ["info", *words, "--json"])
    assert "Found 12 scenes" in result.stderr
    assert json.loads(result.stdout)["shape"] == {"time": 12, "band": 1, "y": 8, "x": 4}
    assert CliRunner().invoke(main, ["info", "a.tif", *words]).exit_code == 2


def test_items_give_a_store_each_inside_the_folder(api, tmp_path):
    found = fd.search(api.url, "optical", dates="2020-01/2020-02")
    batch = fd.map_scenes(found, lambda image: image, tmp_path / "maps")
    assert [float(fd.open_store(path).max()) for path in batch.written] == [0, 1]
    assert [path.name for path in tmp_path.iterdir()] == ["maps"]


def test_a_map_from_a_catalogue_resumes_with_new_signatures(api, tmp_path):
    archive.write_archive(tmp_path, 64, 4)
    labels, out = tmp_path / "labels.csv", tmp_path / "out"
    words = ["map", "--catalog", api.url, "--collection", "optical", "--dates", 2023, "-o", out]
    words += ["--reference", labels, "--reference-crs", archive.CRS, "--learner", "linear"]
    words += ["--bands", "red,nir,swir1", "--chunks", 32, "--workers", 1, "--no-align"]
    words += ["--neighbourhood", "none"]
    with serving(tmp_path) as files:
        listed = archive.write_items(tmp_path, 4, files.url).read_text()

        def signed(signature):
            items = json.loads(listed.replace(".tif", f".tif?sig={signature}"))["features"]
            api.items = [item | {"collection": "optical"} for item in items]
            return run(*words)

        opening, chunk = 4 * 11, 4 * 4  # requests: one for each file
        files.spoil(403, after=opening + 3 * chunk, times=10**6, only="sig=first")
        stopped = signed("first")
        assert stopped.exit_code == 2
        assert "renew a signature" in stopped.stderr
        files.requests()
        assert signed("second").exit_code == 0
        assert len(files.requests()) == opening + chunk
    scenes, model = (
        fd.open_image(archive.write_items(tmp_path, 4)),
        fd.open_model(out / "model.npz"),
    )
    mapped = fd.open_store(out / "fractions.zarr")["fraction"]
    assert mapped.notnull().mean() > 0.5
    np.testing.assert_allclose(mapped, fd.predict(scenes, model)["fraction"], atol=1e-5)
    assert not any(b"sig=" in content for content in contents(out).values())
