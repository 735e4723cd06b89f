"""The explorer's map. Computing happens on threads, so the kernel stays free."""

import base64
import html
import io
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

import ipyleaflet
import ipywidgets as widgets
import numpy as np
from IPython.display import display
from PIL import Image

from fracdask.display import as_html
from fracdask.errors import listing
from fracdask.view.canvas import NO_DATA
from fracdask.view.explorer.choices import Choices
from fracdask.view.explorer.clicked_pixel import chart, pixel_tables, read_pixel
from fracdask.view.explorer.keys import figure
from fracdask.view.explorer.layer_styles import Shown
from fracdask.view.explorer.plane import Plane
from fracdask.view.explorer.still import stand_in, still
from fracdask.view.explorer.viewport import Loaded, Loader, View

_SECONDS_A_PICTURE = 0.5
_CLICK_PIXELS = 4  # a pointer that moves further while it is down has dragged the swipe
_PANES = {"unused": {}, "beneath": {"zIndex": 300}, "top": {"zIndex": 350}}
_STYLE = f"""<style>
.fracdask .leaflet-container {{ background: {NO_DATA}; }}
{files(__package__).joinpath("explorer.css").read_text()}</style>"""


class _Latest:
    """Runs jobs one at a time on a thread. A job is told when a later one has replaced it."""

    def __init__(self, message: widgets.HTML) -> None:
        self._pool, self._message = ThreadPoolExecutor(1, "fracdask-explorer"), message
        self._job: Any = None

    def start(self, job: Callable[[Callable[[], bool]], None]) -> None:
        self._job = job
        self._pool.submit(self._run, job)

    def _run(self, job: Any) -> None:
        try:
            if job is self._job:
                job(lambda: job is not self._job)
        except Exception as error:  # a thread has no cell to raise it in
            self._message.value = html.escape(f"{type(error).__name__}: {error}")

    def cancel(self) -> None:
        self._job = None

    def wait(self) -> None:
        self._pool.submit(int).result()


class _Picture:
    """What one pane of the map shows, and its key."""

    def __init__(self, pane: str, plane: Plane) -> None:
        self.group, self.legend = ipyleaflet.LayerGroup(), widgets.HTML()
        self._pane, self._plane, self._opacity = pane, plane, 1.0
        self.view: View | None = None  # once it is complete

    def show(self, view: View, loaded: Loaded) -> None:
        rgba, key = view.paint(loaded)
        upright = self._plane.upright(rgba, loaded.grid)
        Image.fromarray(upright).save(png := io.BytesIO(), "png", compress_level=1)
        url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        box = self._plane.box(loaded.grid)
        overlay = ipyleaflet.ImageOverlay(url=url, bounds=box, pane=self._pane)
        overlay.opacity = self._opacity
        self._replace([overlay])
        self.legend.value, self.view = key.html(), None if loaded.goes_on else view

    def clear(self) -> None:
        self._replace([])
        self.legend.value, self.view = "", None

    def fade(self, opacity: float) -> None:
        self._opacity = opacity
        for overlay in self.group.layers:
            overlay.opacity = opacity

    def _replace(self, overlays: list[ipyleaflet.Layer]) -> None:
        old, self.group.layers = self.group.layers, overlays
        for overlay in old:
            overlay.close()  # or the kernel and the browser would keep every picture


class Explorer(widgets.VBox):
    """The widget that `explore` returns.

    Attributes
    ----------
    map : ipyleaflet.Map
        On a flat plane, not in longitude and latitude.
    layer, part, date, over : ipywidgets.Widget
        The choices; set their ``label`` to change them from code.
    opacity, swipe : ipywidgets.Widget
        How a layer covers the one that it lies over; set their ``value``.
    """

    def __init__(self, layers: Sequence[Shown], height: int) -> None:
        self._layers, self._loader, self._height = layers, Loader(), height
        self._choices = choices = Choices(layers, self._refresh)
        self.layer, self.part, self.date, self.over = choices.children[:4]
        self.opacity, self.swipe, self.restretch = choices.children[4:]
        self._grid = self.layer.value.grid
        self._plane = Plane(self._grid)
        self._top, self._beneath = _Picture("top", self._plane), _Picture("beneath", self._plane)
        self._rings = [
            ipyleaflet.CircleMarker(radius=7, fill=False, color=colour, weight=weight, opacity=0)
            for colour, weight in (("white", 5), ("black", 2))
        ]
        self._place: tuple[float, float] | None = None
        self._pressed: Sequence[float] | None = None
        self._opening_zoom = self._plane.zoom_to_fit(self._grid, height, 1.2 * height)
        self._live = False
        self.map = self._make_map()

        self.legend, self.status = self._top.legend, widgets.HTML()
        self.place, self.values = widgets.HTML("Click a pixel to see its values."), widgets.HTML()
        self.chart = widgets.Image(layout={"display": "none", "width": "100%", "margin": "0"})
        self._drawing, self._reading = _Latest(self.status), _Latest(self.place)
        for name in ("legend", "status", "place", "values", "chart"):
            getattr(self, name).add_class(f"fracdask-{name}")
        parts = [self.legend, self._beneath.legend, self.place, self.chart, self.values]
        side = widgets.VBox(parts).add_class("fracdask-side")
        main = widgets.VBox([self.map, self.status]).add_class("fracdask-main")
        body = widgets.HBox([main, side]).add_class("fracdask-body")
        style = widgets.HTML(_STYLE, layout={"display": "none"})
        super().__init__([choices, body, style])
        self.add_class("fracdask").add_class("mathjax_ignore")

        self._overlay()
        for control in (self.opacity, self.swipe):
            control.observe(self._overlay, "value")
        self.restretch.on_click(lambda _: self._draw(restretch=True))
        self.map.observe(self._on_view, ["bounds", "zoom"])
        self.map.on_interaction(self._on_mouse)

    def __repr__(self) -> str:
        return f"<Explorer of {listing(layer.name for layer in self._layers)}>"

    def _ipython_display_(self) -> None:
        """Show the widget, with a picture for whoever reads the notebook without its kernel."""
        self._drawing.wait()  # the loader serves one thread at a time
        layer = self.layer.value
        zoom = self._plane.zoom_to_fit(layer.grid, self._height, 1.2 * self._height)
        png = still(self._view(layer, zoom, layer.grid.bounds), self._loader, self._plane)
        display(self._repr_mimebundle_() | {"image/png": png}, raw=True)
        display(stand_in(png, self.model_id), raw=True)

    def inspect(self, x: float, y: float) -> None:
        """Show the values at a place in the raster's CRS, as a click there does."""
        self._place = x, y
        layer, choices = self.layer.value, self._choices
        picked = {one: (choices.positions_of(one), choices.date_of(one)) for one in self._layers}
        where = f"x = {x:.8g}, y = {y:.8g}"

        def job(replaced: Callable[[], bool]) -> None:
            pixels = read_pixel(self._layers, x, y)
            png = chart(layer, pixels[layer], *picked[layer]) if layer in pixels else b""
            if replaced():
                return
            if png:
                self.chart.value = png
            self.chart.layout.display = None if png else "none"
            self.values.value = as_html(pixel_tables(pixels, picked) or ["Outside the raster."])
            for answer in (self.chart, self.values):
                answer.remove_class("fracdask-pending")
            self.place.value = where

        self._reading.cancel()
        for ring in self._rings:
            ring.location, ring.opacity = self._plane.place(x, y), 1
        for answer in (self.chart, self.values):
            answer.add_class("fracdask-pending")
        self.place.value = f"Reading {where}…"
        self._reading.start(job)

    def wait(self) -> None:
        """Return once the picture and the pixel's values are up to date."""
        self._drawing.wait()
        self._reading.wait()

    def close(self) -> None:
        """Stop computing, and remove the widget."""
        self._drawing.cancel()
        super().close()

    def _make_map(self) -> ipyleaflet.Map:
        finest = max(self._plane.zoom_of(layer.grid) for layer in self._layers)
        # The swipe clips the panes of these empty groups, whatever pictures come and go in them.
        left, right = (ipyleaflet.LayerGroup(pane=pane) for pane in ("unused", "top"))
        leaflet = ipyleaflet.Map(
            layers=[self._top.group, self._beneath.group, *self._rings],
            panes=_PANES,
            crs=ipyleaflet.projections.Simple,
            center=(0, 0),
            zoom=self._opening_zoom,
            min_zoom=self._opening_zoom - 3,
            max_zoom=max(self._opening_zoom + 1, finest + 6) // 1 + 1,
            zoom_snap=0.25,
            scroll_wheel_zoom=True,
            double_click_zoom=False,  # quick clicks on neighbouring pixels are two clicks
            attribution_control=False,
            layout={"height": f"min({self._height}px, 90vw)", "width": "auto", "flex": "none"},
        )
        leaflet.add(ipyleaflet.SplitMapControl(left_layer=left, right_layer=right))
        return leaflet

    def _overlay(self, _: Any = None) -> None:
        covering = self._choices.beneath is not None
        self._top.fade(self.opacity.value if covering else 1)
        mark = self.add_class if covering and self.swipe.value else self.remove_class
        mark("fracdask-swiping")

    def _refresh(self) -> None:
        self._overlay()
        self._draw()
        if self._place is not None:
            self.inspect(*self._place)

    def _on_mouse(self, *, type: str, coordinates: Sequence[float], **_: Any) -> None:
        if type == "mousedown":
            self._pressed = coordinates
        elif type == "click":
            pressed, self._pressed = self._pressed or coordinates, None
            if math.dist(pressed, coordinates) * 2**self.map.zoom <= _CLICK_PIXELS:
                self.inspect(*self._plane.coordinates(*coordinates))

    def _on_view(self, _: Any) -> None:
        """Draw what a browser reports to be in view. Only then is the map's width known."""
        if not self.map.bounds or min(size := np.diff(self.map.bounds, axis=0)[0]) <= 0:
            return
        if not self._live:
            self._live = True
            self.add_class("fracdask-live")
            if self.map.zoom == self._opening_zoom:
                self.map.zoom = self._plane.zoom_to_fit(self._grid, *size * 2**self.map.zoom)
        self._draw()

    def _view(self, layer: Shown, zoom: float, bounds: Any) -> View:
        step = 2 ** max(0, round(self._plane.zoom_of(layer.grid) - zoom))
        return View(
            layer, self._choices.positions_of(layer), self._choices.date_of(layer), step, bounds
        )

    def _draw(self, *, restretch: bool = False) -> None:
        if not self._live:
            return
        bounds = tuple(value for at in self.map.bounds for value in self._plane.coordinates(*at))
        top, other = self._view(self.layer.value, self.map.zoom, bounds), self._choices.beneath
        beneath = None if other is None else self._view(other, self.map.zoom, bounds)

        def job(replaced: Callable[[], bool]) -> None:
            self.status.value = "Computing…"
            loaded = self._show(self._top, top, replaced, restretch)
            if restretch or beneath != self._beneath.view or beneath is None:
                self._show(self._beneath, beneath, replaced, restretch)
            if not replaced():
                self.status.value = _status(top, loaded)

        self._drawing.start(job)

    def _show(
        self, picture: _Picture, view: View | None, replaced: Callable[[], bool], restretch: bool
    ) -> Loaded | None:
        """Load a view into a picture, which fills up while that takes long."""
        if replaced():
            return None
        loaded, due = None, time.monotonic() + _SECONDS_A_PICTURE
        for loaded in self._loader.load(view) if view else ():
            if replaced():
                return None
            if view and loaded.goes_on and time.monotonic() > due:
                picture.show(view, loaded)
                self.status.value = f"Computing… {loaded.done} of {loaded.chunks} chunks"
                due = time.monotonic() + _SECONDS_A_PICTURE
        if view is None or loaded is None:
            picture.clear()
            return None
        if restretch:
            view.layer.stretch_to(loaded.values, view.positions)
        picture.show(view, loaded)
        return loaded


def _status(view: View, loaded: Loaded | None) -> str:
    if loaded is None:
        return "The raster is out of view."
    words = ["Every pixel." if view.step == 1 else f"One pixel in {view.step} each way."]
    if np.isfinite(metres := loaded.grid.resolution):
        words.append(f"A pixel of the picture is {figure(metres)} m.")
    if loaded.done < loaded.chunks:
        words.append(
            f"Showing the central {loaded.done} of {loaded.chunks:,} chunks, as this raster has no "
            "overviews. Zoom in, or write it with overviews=True."
        )
    return " ".join(words)
