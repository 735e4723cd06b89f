"""The way into the explorer, whose widgets are an optional dependency."""

import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fracdask.cube.crs import Raster
from fracdask.options import checked
from fracdask.view.explorer.layers import layers_of

if TYPE_CHECKING:
    from fracdask.view.explorer.widget import Explorer


@checked
def explore(
    raster: Raster, *more: Raster, bands: Sequence[str | int] | None = None, height: int = 520
) -> "Explorer":
    """Pan and zoom over images and maps in a notebook, computing only what is in view.

    A map lies over its image, with a swipe between them, and a click shows a pixel's spectrum,
    fractions or series. Pictures travel over the notebook's own connection, so a remote kernel
    needs no open port and the browser no internet. A saved notebook keeps a still picture.

    Parameters
    ----------
    raster, *more : xarray.DataArray or xarray.Dataset
        Images, class maps and maps of any size, lazy or not, in one CRS or none. Without an
        image among them, the one that the first came from is added, where that is known.
    bands : sequence of str or int, optional
        Three bands of an image's composite, or one; by default true colour.
    height : int, default 520
        In screen pixels.

    Returns
    -------
    ipywidgets.Widget
        Shown when it ends a cell.

    Notes
    -----
    The cover and date are kept for other layers, and any layer can lie beneath another, at the
    nearest date. Colours stay fixed so that dates compare, until they are stretched to the view. If
    a store's image has gone, has changed or needs a signed address, the map is shown alone.

    Zoomed out, the explorer reads overviews, and runs `predict` or `unmix` on those, which only
    approximates the result. Without overviews it computes up to 2 GiB from the centre outwards, on
    the active dask client if there is one. Clicks and single pixels are always exact.
    """
    if importlib.util.find_spec("ipyleaflet") is None:
        raise ImportError(
            "fd.explore needs ipyleaflet. Install it with: pip install 'fracdask[explore]', "
            "then reload the notebook's page."
        )
    from fracdask.view.explorer.widget import Explorer

    return Explorer(layers_of([raster, *more], bands), height)
