"""Finding scenes in a STAC API."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

import pandas as pd
import shapely

from fracdask.cube.crs import CrsLike, as_crs, transformer
from fracdask.cube.dates import When, as_dates
from fracdask.errors import InputError, listing, notify, plural, unknown
from fracdask.io.paths import shown
from fracdask.io.remote import stall_seconds
from fracdask.io.vectors import VectorSource, open_region
from fracdask.options import checked, listed, without_none

if TYPE_CHECKING:
    from pystac import ItemCollection
    from pystac_client import Client

Box = tuple[float, float, float, float]
Document = dict[str, Any]

MOST_SCENES = 20_000
_PAGE = 100  # the default of the STAC API is ten, and some servers refuse more than this
_DEGREES = "EPSG:4326"
_QUERIES: WeakKeyDictionary[object, tuple[dict[str, Any], int]] = WeakKeyDictionary()


@checked
def search(
    catalog: str,
    collection: str | Sequence[str],
    *,
    region: VectorSource | None = None,
    bounds: Sequence[float] | None = None,
    crs: CrsLike = None,
    dates: When | tuple[When | None, When | None] | None = None,
    max_cloud: float | None = None,
) -> ItemCollection:
    """Find scenes in a STAC API, on every page of its answer.

    Parameters
    ----------
    catalog : str
        The address of the API. Those of Microsoft's Planetary Computer come back signed.
    collection : str or sequence of str
        Such as ``"sentinel-2-c1-l2a"``.
    region : path, GeoDataFrame or shapely geometry, optional
        Keep the scenes that touch it.
    bounds : (left, bottom, right, top), optional
        Likewise. In degrees, a left edge east of the right one spans 180°.
    crs : optional
        The CRS of ``bounds`` or of a bare geometry. By default they are in degrees.
    dates : str, year or pair, optional
        A year, month or day, or the first and last as in ``"2019/2024-06"``. Both are included
        whole, and ``".."`` leaves an end open.
    max_cloud : float, optional
        Leave out scenes whose ``eo:cloud_cover`` is above this percentage.

    Returns
    -------
    pystac.ItemCollection
        In order of time. `open_image` and the whole jobs take it. Scenes are whole tiles, so give
        those ``region`` or ``bounds`` too.

    Notes
    -----
    An item that comes twice counts once. A request that fails or meets a busy server is repeated up
    to five times, and a search that cannot be completed is an error, as is one with over 20,000
    matches. The assets of any catalogue are signed if ``PC_SDK_SAS_URL`` names a signing service.
    """
    import pystac
    from pystac_client.exceptions import APIError

    if max_cloud is not None and not (max_cloud == 0 or 1 <= max_cloud <= 100):
        raise InputError(f"max_cloud= (--max-cloud) is a percentage such as 60, not {max_cloud}.")
    collections, place = listed(collection), _place(region, bounds, crs)
    query = {"collections": collections, "bbox": _box_of(place), "datetime": _period(dates)}
    name = f"{listing(collections)} in {shown(catalog)}"
    try:
        client = _connect(catalog)
        found = list(_every_page(client, query, name))
        _require_collections(client, set(collections) - {item.get("collection") for item in found})
    except (APIError, pystac.STACError, pystac.STACTypeError, ValueError, OSError) as error:
        if isinstance(error, InputError):
            raise
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"{catalog} cannot be searched: {reason}. Check that it is the root of a STAC "
            "API, or try again later."
        ) from None
    found = [item for item in found if _touches(item, place)]
    kept = [item for item in found if max_cloud is None or _cloud_of(item) <= max_cloud]
    clouded = f" Left out {len(found) - len(kept)} with more cloud." if kept != found else ""
    if not kept:
        raise InputError(f"Found no scenes of {name}.{clouded} Check the place and the dates.")
    kept.sort(key=lambda item: (_time_of(item), item["id"]))
    if client.id == "microsoft-pc" or "PC_SDK_SAS_URL" in os.environ:
        _sign(kept, name)
    first, last = (_time_of(item)[:10] for item in (kept[0], kept[-1]))
    notify(
        f"Found {len(kept):,} {plural('scene', len(kept))} of {name}, {first} to {last}.{clouded}"
    )
    items = [pystac.Item.from_dict(item, migrate=False, preserve_dict=False) for item in kept]
    result = pystac.ItemCollection(items, {"title": name}, clone_items=False)
    asked = {"catalog": catalog, "collection": collection, "region": region, "bounds": bounds}
    _QUERIES[result] = (
        without_none(asked | {"crs": crs, "dates": dates, "max_cloud": max_cloud}),
        len(items),
    )
    return result


def query_of(found: object) -> dict[str, Any] | None:
    """Return the arguments of the `search` that gave a result, if it is still whole."""
    if type(found).__name__ != "ItemCollection":
        return None
    query, count = _QUERIES.get(found, (None, 0))
    return query if len(cast("ItemCollection", found)) == count else None


def _connect(catalog: str) -> Client:
    from pystac_client import Client
    from pystac_client.stac_api_io import StacApiIO
    from urllib3 import Retry

    # A search changes nothing, so a POST may be repeated too.
    retry = Retry(
        total=5,
        backoff_factor=0.2,
        status_forcelist=(429, 500, 502, 503, 504),
        allowed_methods=None,
    )
    timeout = 6 * stall_seconds()  # a server may think for long before its first byte
    with warnings.catch_warnings(action="ignore"):  # of a static catalogue, which is refused next
        client = Client.open(catalog, stac_io=StacApiIO(max_retries=retry), timeout=timeout)
    if not client.conforms_to("ITEM_SEARCH"):
        raise InputError(
            f"{catalog} offers no search. Give the root of a STAC API, or open the files "
            "of its items directly."
        )
    return client


def _every_page(client: Client, query: dict[str, Any], name: str) -> Iterator[Document]:
    """Yield each item once."""
    links = client.get_links("search")
    method = "POST" if any(link.extra_fields.get("method") == "POST" for link in links) else "GET"
    seen: set[tuple[str | None, str]] = set()
    for page in client.search(method=method, limit=_PAGE, **query).pages_as_dicts():
        items = {(item.get("collection"), item["id"]): item for item in page["features"]}
        if items.keys() <= seen:
            raise InputError(f"The pages of {name} repeat themselves. Search a shorter period.")
        yield from (item for key, item in items.items() if key not in seen)
        seen |= items.keys()
        if max(len(seen), page.get("numberMatched") or 0) > MOST_SCENES:
            raise InputError(
                f"More than {MOST_SCENES:,} scenes of {name} match. Narrow the search with "
                "bounds= (--bounds), region= (--region) or dates= (--dates)."
            )


def _require_collections(client: Client, without_scenes: set[str]) -> None:
    """Tell a mistyped collection from one that has no scenes here."""
    if without_scenes and client.conforms_to("COLLECTIONS"):
        known = [collection.id for collection in client.get_collections()]
        for name in sorted(without_scenes - set(known)):
            raise unknown("collection", name, known)


def _sign(items: list[Document], name: str) -> None:
    import planetary_computer

    try:
        for asset in (asset for item in items for asset in item["assets"].values()):
            asset["href"] = planetary_computer.sign_url(asset["href"])
    except (OSError, ValueError) as error:
        raise InputError(f"The scenes of {name} cannot be signed: {error}. Try again.") from None


def _cloud_of(item: Document) -> float:
    return item["properties"].get("eo:cloud_cover") or 0


def _time_of(item: Document) -> str:
    return item["properties"].get("datetime") or item["properties"]["start_datetime"]


def _touches(item: Document, place: shapely.Geometry | None) -> bool:
    if place is None or not item.get("geometry"):
        return True
    outline = shapely.make_valid(shapely.geometry.shape(item["geometry"]))
    west, _, east, _ = outline.bounds
    return east - west > 180 or place.intersects(outline)  # one across 180° may be drawn inside out


def _place(
    region: VectorSource | None, bounds: Sequence[float] | None, crs: CrsLike
) -> shapely.Geometry | None:
    """Return the ground to search, in degrees."""
    places = [] if bounds is None else [_outline(bounds, crs)]
    if region is not None:
        frame = open_region(region, crs or _DEGREES)
        if frame.crs is None:
            raise InputError(f"{frame.attrs['source']} has no CRS, so it cannot be searched for.")
        places.append(frame.to_crs(_DEGREES).make_valid().union_all())
    if places and (place := shapely.intersection_all(places)).is_empty:
        raise InputError("The region and the bounds share no ground. Give only one of them.")
    return place if places else None


def _outline(bounds: Sequence[float], crs: CrsLike) -> shapely.Geometry:
    if len(bounds) != 4:
        raise InputError(f"bounds are left, bottom, right, top, not {listing(bounds)}.")
    west, south, east, north = bounds
    if (given := as_crs(crs)) is not None and not given.is_geographic:
        ordered = west < east
        west, south, east, north = transformer(given.srs, _DEGREES).transform_bounds(
            west, south, east, north
        )
    else:
        ordered = west < east or west - east > 180
    if not (ordered and -90 <= south < north <= 90 and max(abs(west), abs(east)) <= 360):
        raise InputError(
            f"bounds ({listing(bounds)}) are no left, bottom, right and top in "
            f"{given.name if given else 'degrees'}. For another CRS, give crs= (--crs)."
        )
    west, east = (x - 360 if x > 180 else x for x in (west, east))
    spans = [(west, east)] if west < east else [(west, 180), (-180, east)]
    return shapely.union_all([shapely.box(left, south, right, north) for left, right in spans])


def _box_of(place: shapely.Geometry | None) -> Box | None:
    """Return the narrower of the boxes around a place: across 180° or not."""
    if place is None:
        return None
    west, south, east, north = place.bounds
    turned = shapely.get_coordinates(place)[:, 0] % 360
    if east - west > 180 > turned.max() - turned.min() and len(shapely.get_parts(place)) > 1:
        west, east = float(turned.min()), float(turned.max()) - 360
    return west, south, east, north


def _period(dates: When | tuple[When | None, When | None] | None) -> str | None:
    """Write the first and last instant of some dates as the STAC API takes them."""
    if dates is None:
        return None
    ends = list(dates) if isinstance(dates, tuple | list) else str(dates).split("/")
    if len(ends) > 2:
        raise InputError(
            f"dates= (--dates) is a first and a last, as in 2019/2024-06, not {dates}."
        )
    first, last = _span(ends[0]), _span(ends[-1])
    if first and last and first.start_time > last.end_time:
        raise InputError(f"dates= (--dates) ends before it starts: {dates}.")
    start = f"{first.start_time:%Y-%m-%dT%H:%M:%S}Z" if first else ".."
    end = f"{last.end_time:%Y-%m-%dT%H:%M:%S.%f}Z" if last else ".."
    return f"{start}/{end}" if first or last else None


def _span(end: When | None) -> pd.Period | None:
    """Read a year, a month or a day."""
    if end is None or (text := str(end).strip()) in ("", ".."):
        return None
    unit = "Y" if len(text) == 4 else "M" if re.fullmatch(r"\d{4}-\d\d?", text) else "D"
    return as_dates([text], "dates= (--dates)")[0].to_period(unit)
