"""The legend that comes with a raster of classes, in any of its usual forms."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import rasterio
import rasterio.shutil
from rasterio.io import MemoryFile

from fracdask.cube.cf_values import numbers_in
from fracdask.cube.legend import Legend
from fracdask.errors import InputError, listing, notify
from fracdask.io.tables.table_reader import read_table
from fracdask.io.vectors import read_features

# Headings without their spaces and underscores, the surest first.
_CODES = (
    *("value", "pixelvalue", "rastervalue", "classvalue", "cellvalue", "gridcode", "dn", "code"),
    *("classcode", "classid", "id", "class"),
)
_NAMES = (
    *("classname", "classnames", "class", "landcoverclass", "landcover", "cover", "label"),
    *("name", "category", "description"),
)
_NEITHER = re.compile(
    r".*(colou?r|rgb|count|area).*|red|green|blue|[rgb]|alpha|opacity|hex|histogram|rowid"
    r"|[of]id|objectid|column\d+"
)
# The column usages of a GDAL raster attribute table, as the headings that mean the same.
_USAGES = {"1": "histogram", "2": "classname", "3": "min", "4": "max", "5": "value"}
_USAGES |= {"6": "red", "7": "green", "8": "blue"}

Entries = dict[int, tuple[str, str]]  # the name of each code, and its hex colour or ""


class LegendError(InputError):
    """A legend that cannot be read, which ``classes=`` can replace."""


def find_legend(dataset: rasterio.DatasetReader, encoding: str | None = None) -> Legend:
    """Read a raster's legend; it has no names if there is none."""
    with MemoryFile(ext="vrt") as copy:  # rasterio shows categories and tables only through a VRT
        rasterio.shutil.copy(dataset, copy.name, driver="VRT")
        text = copy.read().decode(encoding or "utf-8", "replace")
    band, path = ElementTree.fromstring(text).find("VRTRasterBand"), Path(dataset.name)
    assert band is not None
    entries = (
        _dbase_table(path, encoding)
        or _attribute_table(band, dataset.name)
        or _categories(band)
        or _flags(dataset)
        or _qgis_style(path)
        or _side_table(path, encoding)
    )
    names = {code: name for code, (name, _) in entries.items()}
    if any("\ufffd" in name for name in names.values()):
        raise _not_utf8(dataset.name)
    # QGIS shows a raster by its style, whatever else the file says.
    colours = _style_colours(path) or _colours_in(entries) or _palette(band)
    is_grey = all(rgb[1:3] == rgb[3:5] == rgb[5:] for rgb in colours.values())  # a default ramp
    return replace(Legend.of_entries(names), colours={} if is_grey else colours)


def _colours_in(entries: Entries) -> dict[int, str]:
    return {code: colour for code, (_, colour) in entries.items() if colour}


def _style_colours(raster: Path) -> dict[int, str]:
    with contextlib.suppress(LegendError):  # which is raised where its names are needed
        return _colours_in(_qgis_style(raster))
    return {}


def _palette(band: ElementTree.Element) -> dict[int, str]:
    entries = enumerate(band.iterfind("ColorTable/Entry"))
    return {code: "#" + bytes(int(e.attrib[f"c{i}"]) for i in "123").hex() for code, e in entries}


def _hex_in(text: object) -> str:
    found = re.fullmatch(r"#?([\da-f]{6})", str(text).strip().lower())
    return f"#{found[1]}" if found else ""


def _row_colours(table: pd.DataFrame) -> list[str]:
    """Read each row's colour from hex text, or from red, green and blue in 0–255 or 0–1."""
    for channels in (["red", "green", "blue"], ["r", "g", "b"]):
        if set(channels) <= set(table):
            rgb = table[channels].apply(pd.to_numeric, errors="coerce").to_numpy(float)
            rgb = np.rint(rgb if (rgb > 1).any() else 255 * rgb)
            valid = ((rgb >= 0) & (rgb <= 255)).all(axis=1)
            pairs = zip(np.where(valid[:, None], rgb, 0).astype(np.uint8), valid, strict=True)
            return [f"#{bytes(row).hex()}" if is_valid else "" for row, is_valid in pairs]
    column = next((key for key in table if re.search("colou?r|hex", key)), None)
    return [""] * len(table) if column is None else list(map(_hex_in, table[column]))


def _not_utf8(source: object) -> LegendError:
    return LegendError(
        f"The legend of {source} is not UTF-8 text. Pass its encoding= to fd.open_classes, or name "
        "the codes with classes= (--classes)."
    )


def _key(heading: object) -> str:
    return re.sub(r"[\W_]", "", str(heading)).casefold()


def _entries(table: pd.DataFrame, source: object, by_row: np.ndarray | None) -> Entries:
    """Pair a table's codes with its names. ``by_row`` are the codes if no column is sure to be."""
    table = table.rename(columns=_key)
    table = table.loc[:, ~table.columns.duplicated()]
    usable = [key for key in table if not _NEITHER.fullmatch(key)]
    numbers = {key: pd.to_numeric(table[key], errors="coerce") for key in usable}
    whole = [key for key in usable if (numbers[key] % 1 == 0).all() and numbers[key].is_unique]
    texts = [key for key in usable if (table[key][numbers[key].isna()].fillna("") != "").any()]
    if not texts:
        return {}
    names = table[next((key for key in _NAMES if key in texts), texts[0])].fillna("").astype(str)
    rows = list(zip(names, _row_colours(table), strict=True))
    if {"min", "max"} <= set(whole):
        spans = zip(numbers["min"].astype(int), numbers["max"].astype(int), rows, strict=True)
        # Where one range ends on the start of the next, that code is the next one's.
        return {code: row for low, high, row in sorted(spans) for code in range(low, high + 1)}
    sure = _CODES if by_row is None else _CODES[:5]
    coded = [key for key in sure if key in whole][:1] or (whole if by_row is None else [])
    if len(coded) > 1 or (not coded and "value" in table):
        raise LegendError(
            f"The attribute table of {source} ({listing(table.columns)}) has no one column of "
            "distinct codes. Call it Value, or name the codes with classes= (--classes)."
        )
    codes = numbers[coded[0]] if coded else np.arange(len(table)) if by_row is None else by_row
    return dict(zip(map(int, codes), rows, strict=True))


def _attribute_table(band: ElementTree.Element, source: str) -> Entries:
    if (table := band.find("GDALRasterAttributeTable")) is None:
        return {}
    fields = [(f.findtext("Name"), f.findtext("Usage", "")) for f in table.iterfind("FieldDefn")]
    headings = [_USAGES.get(usage) or _key(name) for name, usage in fields]
    rows = pd.DataFrame(
        [[f.text or "" for f in row] for row in table.iterfind("Row")], None, headings
    )
    by_row = None
    if "Row0Min" in table.attrib:
        step = float(table.get("BinSize", 1))
        by_row = np.ceil(float(table.attrib["Row0Min"]) + step * np.arange(len(rows)))
    return _entries(rows, source, by_row)


def _dbase_table(raster: Path, encoding: str | None) -> Entries:
    """Read the table that ArcGIS keeps beside a raster."""
    beside = (Path(f"{name}.vat.dbf") for name in (raster, raster.with_suffix("")))
    if (path := next((file for file in beside if file.is_file()), None)) is None:
        return {}
    import pyogrio

    undeclared = None if path.with_suffix(".cpg").exists() else str(path)
    try:
        table = read_features(str(path), encoding, undeclared)
    except UnicodeError:
        raise _not_utf8(raster) from None
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise LegendError(f"{path} cannot be read: {error} Copy it again.") from None
    return _entries(table, raster, None)


def _categories(band: ElementTree.Element) -> Entries:
    categories = band.iterfind("CategoryNames/Category")
    return {code: (entry.text or "", "") for code, entry in enumerate(categories)}


def _flags(dataset: rasterio.DatasetReader) -> Entries:
    """Read the CF flags that GDAL and rioxarray carry over from NetCDF."""
    tags = {**dataset.tags(), **dataset.tags(1)}
    if not tags.keys() >= {"flag_values", "flag_meanings"} or "flag_masks" in tags:
        return {}
    codes = numbers_in(tags["flag_values"]).astype(np.int64)
    if np.dtype(dataset.dtypes[0]).kind == "u":
        codes = codes.astype(dataset.dtypes[0])
    legend = Legend.of_flags(codes.tolist(), tags["flag_meanings"], dataset.name)
    names = {**legend.names, **dict.fromkeys(legend.nodata, "no data")}
    return {code: (name, "") for code, name in names.items()}


def _qgis_style(raster: Path) -> Entries:
    style = raster.with_suffix(".qml")
    if not style.is_file():
        return {}
    try:
        tree = ElementTree.parse(style)
        entries = tree.findall(".//colorPalette/paletteEntry") or tree.findall(
            ".//colorrampshader[@colorRampType='EXACT']/item"
        )
        return {
            int(float(e.attrib["value"])): (
                e.get("label") or e.attrib["value"],
                _hex_in(e.get("color")),
            )
            for e in entries
        }
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise LegendError(f"{style} is no valid QGIS style ({error}). Save it again.") from None


def _side_table(raster: Path, encoding: str | None) -> Entries:
    """Read a CSV of the raster's name, if it is a legend and not, say, samples."""
    beside = (Path(f"{raster}.csv"), raster.with_suffix(".csv"))
    if (path := next((file for file in beside if file.is_file()), None)) is None:
        return {}
    try:
        table = read_table(path, encoding=encoding or "utf-8-sig")
    except InputError as error:
        notify(f"The table beside {raster.name} is not taken as its legend. {error}")
        return {}
    keys = set(map(_key, table.columns))
    placed = keys & {"x", "lon", "longitude", "easting"}
    if placed or not (keys & set(_NAMES) and keys & set(_CODES[:-1])):
        return {}
    if entries := _entries(table, path, None):
        notify(f"The legend of {raster.name} is taken from {path.name}. Replace it with classes=.")
    return entries
