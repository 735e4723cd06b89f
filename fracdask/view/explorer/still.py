"""The still picture that stands in for the explorer where no kernel is behind it."""

import base64
import io
import time
from typing import Any

from matplotlib.figure import Figure

from fracdask.view.canvas import NO_DATA, text
from fracdask.view.explorer.plane import Plane
from fracdask.view.explorer.viewport import Loader, View

_MOST_SECONDS = 3  # after which no further chunks are begun, since the cell waits for this

# JupyterLab prefers a widget to the picture beside it even where the widget is dead, and then
# prints an error. So the next output hides a widget until it is live, and shows the picture.
_WAITING = ".jp-OutputArea-child:not(:has(.fracdask-live, .jp-RenderedImage))"
_STAND_IN = """<style>
{waiting}:has(+ * .fracdask-still) {{ height: 0; overflow: hidden; visibility: hidden; }}
{waiting} + * .fracdask-still-{name} {{ content: url(data:image/png;base64,{png});
  display: block; max-width: 100%; }}
</style><div class="fracdask-still fracdask-still-{name}"></div>"""


def still(view: View, loader: Loader, plane: Plane) -> str:
    """Draw a view with its key, as a PNG in base 64."""
    deadline = time.monotonic() + _MOST_SECONDS
    for loaded in loader.load(view):  # noqa: B007 (the last one counts)
        if time.monotonic() > deadline:
            break
    rgba, key = view.paint(loaded)
    (south, west), (north, east) = plane.box(loaded.grid)
    drawing = Figure((6, 4.5))
    ax = drawing.subplots(subplot_kw={"xticks": [], "yticks": [], "facecolor": NO_DATA})
    upright = plane.upright(rgba, loaded.grid)
    ax.imshow(upright, extent=(west, east, south, north), interpolation="nearest")
    ax.set_title(text(key.title, 70), loc="left", size=10)
    if loaded.done < loaded.chunks:
        ax.set_xlabel(f"The central {loaded.done} of {loaded.chunks:,} chunks")
    key.draw(ax)
    drawing.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    return base64.b64encode(png.getvalue()).decode()


def stand_in(png: str, name: str) -> dict[str, Any]:
    """Make the output that follows a widget, and shows its picture while that is not live."""
    return {"text/html": _STAND_IN.format(waiting=_WAITING, name=name, png=png), "text/plain": ""}
