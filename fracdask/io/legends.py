"""Finding the legend that came with a class map."""

import re
from pathlib import Path
from xml.etree import ElementTree

import rasterio
import rasterio.shutil
from rasterio.io import MemoryFile

from fracdask.errors import InputError

_NOT_A_CLASS = {"", "na", "nodata", "no data", "unclassified"}
# Column usages of a GDAL raster attribute table, and its type for text.
_NAME_USAGE, _VALUE_USAGE, _TEXT_TYPE = "2", "5", "2"


def find_legend(dataset: rasterio.DatasetReader) -> tuple[dict[int, str], list[int]]:
    """Give the names by code, and the codes that the legend itself calls no data."""
    with MemoryFile(ext="vrt") as copy:  # rasterio shows categories and tables only through a VRT
        rasterio.shutil.copy(dataset, copy.name, driver="VRT")
        band = ElementTree.fromstring(copy.read()).find("VRTRasterBand")
    assert band is not None
    entries = _attribute_table(band) or _categories(band) or _qgis_style(Path(dataset.name))
    entries = {code: name.strip() for code, name in entries.items()}
    names = {code: name for code, name in entries.items() if name.casefold() not in _NOT_A_CLASS}
    return names, [code for code, name in entries.items() if name and code not in names]


def _categories(band: ElementTree.Element) -> dict[int, str]:
    return dict(enumerate(entry.text or "" for entry in band.iterfind("CategoryNames/Category")))


def _attribute_table(band: ElementTree.Element) -> dict[int, str]:
    fields = band.findall("GDALRasterAttributeTable/FieldDefn")
    columns = [
        ((f.findtext("Name") or "").casefold(), f.findtext("Type"), f.findtext("Usage"))
        for f in fields
    ]
    texts = [i for i, (_, kind, _) in enumerate(columns) if kind == _TEXT_TYPE]
    named = [i for i in texts if columns[i][2] == _NAME_USAGE] or [
        i for i in texts if not re.search("colou?r|rgb", columns[i][0])
    ]
    valued = [
        i for i, (name, _, use) in enumerate(columns) if use == _VALUE_USAGE or name == "value"
    ]
    if not named:
        return {}
    rows = [[f.text or "" for f in row] for row in band.iterfind("GDALRasterAttributeTable/Row")]
    return {
        int(float(row[valued[0]])) if valued else i: row[named[0]] for i, row in enumerate(rows)
    }


def _qgis_style(path: Path) -> dict[int, str]:
    style = path.with_suffix(".qml")
    if not style.is_file():
        return {}
    try:
        entries = ElementTree.parse(style).iterfind(".//colorPalette/paletteEntry")
        return {int(float(e.attrib["value"])): e.get("label") or e.attrib["value"] for e in entries}
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(f"{style} is no valid QGIS style ({error}). Save it again.") from None
