"""The explorer's controls, which keep a chosen cover and date from one layer to the next."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from fracdask.view.explorer.layer_styles import Positions, Shown


class Choices(widgets.HBox):
    """Which pictures to show, and how. ``changed`` is called when they are others."""

    def __init__(self, layers: Sequence[Shown], changed: Callable[[], None]) -> None:
        named = [(layer.name, layer) for layer in layers]
        first = next((layer for layer in layers if not layer.is_image), layers[0])
        image = next((layer for layer in layers if layer.is_image), None)
        self.layer = widgets.Dropdown(options=named, value=first, description="layer")
        self.part = widgets.Dropdown()
        self.date = widgets.SelectionSlider(
            options=[("", 0)], continuous_update=False, description="date"
        )
        self.over = widgets.Dropdown(options=[("nothing", None), *named], description="over")
        self.over.value = image
        self.opacity = widgets.FloatSlider(
            1, max=1, step=0.05, readout=False, description="opacity"
        )
        self.swipe = widgets.Checkbox(True, description="swipe", indent=False)
        self.restretch = widgets.Button(
            description="Stretch to view", tooltip="Fit the colours to what is in view"
        )
        names = ("layer", "part", "date", "over", "opacity", "swipe", "restretch")
        super().__init__([getattr(self, name).add_class(f"fracdask-{name}") for name in names])
        self.add_class("fracdask-choices")
        _show(self.layer, len(layers) > 1)
        _show(self.over, len(layers) > 1)

        self._changed, self._offering = changed, False
        self._parts: dict[str | None, str] = {}  # the user's last choice along each dimension
        self._dated: tuple[Shown, int] | None = None
        self._offer()
        for control in (self.layer, self.part, self.date, self.over):
            control.observe(self._on_choice, "value")

    @property
    def beneath(self) -> Shown | None:
        """The layer under the chosen one."""
        return None if self.over.value is self.layer.value else self.over.value

    def positions_of(self, layer: Shown) -> Positions:
        """Give the cover or band that was last chosen, if a layer has it, or else its first."""
        choices = layer.choices()
        return dict(choices).get(self._parts.get(layer.dim, ""), choices[0][1])

    def date_of(self, layer: Shown) -> int | None:
        """Give the step of a layer that is nearest to the date on show."""
        if not layer.dates:
            return None
        if self.layer.value.dates:
            return layer.date_near(self.layer.value, self.date.value)
        return self._kept_date(layer)

    def _kept_date(self, layer: Shown) -> int:
        return layer.date_near(*self._dated) if self._dated else len(layer.dates) - 1

    def _on_choice(self, change: Any) -> None:
        if self._offering:
            return
        layer = self.layer.value
        if change.owner is self.part:
            self._parts[layer.dim] = self.part.options[self.part.index][0]
        elif change.owner is self.date:
            self._dated = layer, self.date.value
        else:
            self._offer()
        self._changed()

    def _offer(self) -> None:
        layer, self._offering = self.layer.value, True
        self.part.options, self.part.description = layer.choices(), layer.dim or ""
        self.part.value = self.positions_of(layer)
        self.date.options = [(date, i) for i, date in enumerate(layer.dates or [""])]
        self.date.value = self._kept_date(layer) if layer.dates else 0
        self._offering = False
        for control in (self.part, self.date):
            _show(control, len(control.options) > 1)
        for control in (self.opacity, self.swipe):
            _show(control, self.beneath is not None)
        _show(self.restretch, layer.legend is None)


def _show(control: widgets.Widget, shown: bool) -> None:
    control.layout.display = None if shown else "none"
