"""Which of a scene's quality flags are applied, and the quality layers among a file's bands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np

from fracdask.cube.quality import FLAGS, ancillary_bands, binary, rule_named
from fracdask.errors import InputError, listing, notify, require_choice
from fracdask.io.imagery.scenes import Quality, Scene


def with_quality_bands(
    scene: Scene, quality: str | int | None, names: Sequence[str] | None
) -> Scene:
    """Make masks of a scene's quality bands, and take those and angles out of its usual bands."""
    bands = scene.bands
    if names is not None and np.size(names) == len(bands):
        bands = bands.renamed(np.atleast_1d(names))
    rules = {i: rule_named(bands.names[i]) for i in ancillary_bands(bands.names)}
    if quality is not None:
        (chosen,) = bands.select([quality], scene.source)
        name = bands.names[chosen]
        rules = {**dict.fromkeys(rules), chosen: rule_named(name) or binary(name, "cloud")}
    if not rules:
        return scene
    if not (usual := tuple(i for i in scene.usual or range(len(bands)) if i not in rules)):
        raise InputError(f"{scene.source} has no bands but its quality layer. Leave out quality=.")
    layers = [(scene.take([i]).parts[0], rule) for i, rule in rules.items() if rule]
    known = scene.quality.layers if scene.quality else ()
    left_out = f"layers of quality and angles: {listing(bands.names[i] for i in rules)}"
    return replace(
        scene,
        usual=usual,
        quality=Quality((*known, *layers)) if layers else scene.quality,
        left_out=(*scene.left_out, left_out),
    )


@dataclass(frozen=True)
class Screening:
    """The flags to ``exclude``, or None for each product's usual ones, and a buffer in metres."""

    exclude: tuple[str, ...] | None
    buffer: float

    @classmethod
    def of(cls, exclude: str | Sequence[str] | None, buffer: float, keep_clouds: bool) -> Self:
        """Check the options of `open_image`."""
        flags = [exclude] if isinstance(exclude, str) else list(exclude or ())
        for flag in flags:
            require_choice("flag to exclude", flag, FLAGS)
        if not (isinstance(buffer, Real) and 0 <= buffer < np.inf):
            raise InputError(f"cloud_buffer= (--cloud-buffer) is metres from 0 on, not {buffer}.")
        if keep_clouds and flags:
            raise InputError("keep_clouds=True excludes nothing. Give it or exclude=, not both.")
        chosen = None if exclude is None and not keep_clouds else tuple(sorted(set(flags)))
        if buffer and chosen is not None and not {"cloud", "cirrus", "shadow"} & set(chosen):
            raise InputError("cloud_buffer= widens cloud and shadow, so exclude one of them too.")
        return cls(chosen, float(buffer))

    def applied_to(self, scene: Scene, dated: bool) -> Scene:
        """Keep the quality layers that have a say in a single scene, or in a series."""
        quality = scene.quality
        rules = [rule for _, rule in quality.layers if rule] if quality else []
        if not rules and (self.exclude or self.buffer):
            raise InputError(
                f"{scene.source} has no quality layer for exclude= or cloud_buffer= to act on. "
                "Name the band that holds its mask with quality= (--quality)."
            )
        if quality is None or not rules:
            return scene
        if lacking := [f for f in self.exclude or () if not any(r.among([f]) for r in rules)]:
            notify(f"{rules[0].layer} does not flag {listing(lacking)}, so that is not excluded.")
        exclude = rules[0].usual if self.exclude is None else self.exclude
        over_time = dated and bool(exclude)
        layers = [
            (part, rule)
            for part, rule in quality.layers
            if not rule or rule.weights or over_time or (exclude and rule.among([*exclude, "fill"]))
        ]
        if not layers:
            return replace(scene, quality=None)
        graded = over_time or any(not rule or rule.weights for _, rule in layers)
        kept = Quality(tuple(layers), exclude=exclude, buffer=self.buffer, graded=graded)
        return replace(scene, quality=kept)
