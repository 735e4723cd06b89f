"""Telling which of many files are bands, which are dates and which are tiles."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fracdask.cube.bands import band_key, numbered_names
from fracdask.cube.grid import ROUNDING, Grid, same_crs
from fracdask.errors import InputError, listing, notify
from fracdask.io.file_names import band_in, dates_in_names, distinguishing_words, stem_of
from fracdask.io.raster_scenes import bands_as_dates
from fracdask.io.scenes import Scene

Times = tuple[np.datetime64, ...]


def arrange(scenes: list[Scene], times: Times | None, source: str) -> tuple[list[Scene], bool]:
    """Give one scene for each footprint and date, in the order given, and whether there is time.

    Scenes that are not products (they have no ``tile``) are joined as bands where they share a
    footprint and a date.
    """
    scenes = _dated_by_name(scenes) if times is None else _dated_as_given(scenes, times, source)
    places = _footprints(scenes)
    dates = grouped(zip(places, scenes, strict=True), lambda pair: pair[0])
    series = times is not None or any(
        len({time for _, scene in pairs for time in scene.times}) > 1 for pairs in dates
    )
    if series and (undated := [scene.source for scene in scenes if not scene.times]):
        raise InputError(
            f"Found no date for {listing(undated, 3)}, while the other files have several. Give "
            "all with times= (--times), or add layers that never change with fd.stack."
        )
    days = sorted({str(time)[:10] for scene in scenes for time in scene.times})
    if not series and len(days) > 1:
        notify(
            f"{source}: files of different footprints and dates ({listing(days, 4)}) make one "
            "mosaic. For a series, pass their dates as times= (--times)."
        )
    keys = [
        (place, scene.times if series else (), i if scene.tile is not None else None)
        for i, (place, scene) in enumerate(zip(places, scenes, strict=True))
    ]
    groups = [[scenes[i] for i in group] for group in grouped(range(len(keys)), keys.__getitem__)]
    return _joined_as_bands(groups), series


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    """Group items by a key, in order of first appearance."""
    groups: dict[Any, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _dated_by_name(scenes: list[Scene]) -> list[Scene]:
    if len(scenes) == 1:
        return scenes
    dates = dates_in_names([scene.source for scene in scenes])
    tagged = [scene.times for scene in scenes if scene.tile is None and len(scene.times) == 1]
    if len(tagged) == len(scenes) and len(set(tagged)) == 1 < len(set(dates) - {None}):
        scenes = [replace(scene, times=()) for scene in scenes]  # one file's tags, copied to all
    return [
        scene if scene.times or date is None else replace(scene, times=(date,))
        for scene, date in zip(scenes, dates, strict=True)
    ]


def _dated_as_given(scenes: list[Scene], times: Times, source: str) -> list[Scene]:
    counts = {len(scene.times) for scene in scenes}
    if len(times) == len(scenes) and counts <= {0, 1}:
        return [replace(scene, times=(time,)) for scene, time in zip(scenes, times, strict=True)]
    if counts == {len(times)} or len(times) == 1 >= max(counts):
        return [replace(scene, times=times) for scene in scenes]
    if counts <= {0, 1} and all(len(scene.bands) == len(times) for scene in scenes):
        return [bands_as_dates(scene, times) for scene in scenes]
    sizes = sorted({max(len(scene.times), 1) * len(scene.bands) for scene in scenes})
    raise InputError(
        f"times= (--times) has {len(times)} dates, and {source} has {len(scenes)} "
        f"file{'s' * (len(scenes) > 1)} of {listing(sizes)} bands. Give a date for each file, or "
        "for each band."
    )


def _same_ground(first: Grid, second: Grid) -> bool:
    """Compare footprints; bands of different pixel sizes can only agree to the larger pixel."""
    small, large = sorted(abs(grid.transform.a) for grid in (first, second))
    slack = large * (1 - ROUNDING if large > 1.01 * small else 10 * ROUNDING)
    close = all(abs(a - b) <= slack for a, b in zip(first.bounds, second.bounds, strict=True))
    return close and (first.crs is second.crs or same_crs(first.crs, second.crs))


def _footprints(scenes: Sequence[Scene]) -> list[Any]:
    """Label each scene's place. Those of one Landsat path and row differ a little, and share it."""
    grids = [scene.grid for scene in scenes]
    corners = np.array([grid.bounds[:2] for grid in grids])
    reach = max(abs(grid.transform.a) for grid in grids)
    places: list[Any] = []
    for scene, corner in zip(scenes, corners, strict=True):
        near = np.flatnonzero((abs(corners - corner) <= reach).all(axis=1))
        places.append(scene.tile or next(i for i in near if _same_ground(grids[i], scene.grid)))
    return places


def _joined_as_bands(groups: list[list[Scene]]) -> list[Scene]:
    """Join each group, by the bands' own names if the groups agree on those, else by files'."""
    if len(groups) == len(groups[0]) == 1:
        return groups[0]
    for by_file in (False, True):
        names = [_band_names(group, by_file) for group in groups]
        if len({frozenset(map(band_key, own)) for own in names}) == 1:
            break
    else:
        if _only_repeats(groups):
            return [scene for group in groups for scene in group]
    joined = [Scene.joined(group) if len(group) > 1 else group[0] for group in groups]
    return [
        replace(scene, bands=scene.bands.renamed(own))
        for scene, own in zip(joined, names, strict=True)
    ]


def _only_repeats(groups: list[list[Scene]]) -> bool:
    """Tell tiles of which a few share a footprint from bands of which a few are missing."""
    lone = [group[0] for group in groups if len(group) == 1]
    if not lone or len({scene.bands.names for group in groups for scene in group}) > 1:
        return False
    crowded = (group for group in groups if len(group) > 1)
    words = {w for group in crowded for w in distinguishing_words([s.source for s in group])}
    return not all(any(f"_{w}_" in f"_{stem_of(s.source)}_" for w in words) for s in lone)


def _band_names(group: list[Scene], by_file: bool) -> list[str]:
    words = distinguishing_words([scene.source for scene in group])
    names: list[list[str]] = []
    for scene, word in zip(group, words, strict=True):
        word = f"band_{word}" if word.isdigit() else word
        own, count = list(scene.bands.names), sum(map(len, names))
        if len(own) == 1 and scene.tile is None and (by_file or scene.bands.numbered):
            own = [band_in(stem_of(scene.source)) or band_in(own[0]) or word or f"band_{count + 1}"]
        elif count and scene.bands.numbered:
            own = numbered_names(range(count + 1, count + len(own) + 1))
        names.append(own)
    flat = [name for own in names for name in own]
    if len(set(flat)) < len(flat):
        flat = [
            f"{word}_{name}" if len(own) > 1 else band_in(word) or word
            for word, own in zip(words, names, strict=True)
            for name in own
        ]
    return flat if len(set(flat)) == len(flat) else numbered_names(range(1, len(flat) + 1))
