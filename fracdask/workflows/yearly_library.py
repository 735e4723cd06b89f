"""The series job that learns from a spectral library, which holds in every year."""

from pathlib import Path

import pandas as pd
import xarray as xr

from fracdask.cube.bands import Bands
from fracdask.cube.crs import Raster
from fracdask.cube.dates import dates_of
from fracdask.cube.grid import source_of
from fracdask.cube.images import screened
from fracdask.cube.libraries import as_library, covers_of
from fracdask.cube.probe import probe_every_date
from fracdask.errors import OptionError, listing, notify
from fracdask.models.training import train
from fracdask.series.clouded import clear_dates
from fracdask.series.years import has_several_dates_a_year
from fracdask.workflows.pipeline import JobOptions, Learned
from fracdask.workflows.yearly_features import Derivation, SpectraOfYears
from fracdask.workflows.yearly_job import SeriesJob, Study

_GREEN_SEASON = 0.8  # of the way from the least green month to the greenest


class LibraryJob(SeriesJob):
    """Trains on synthetic mixtures of spectra, or of pure samples of the yearly features."""

    def __init__(
        self,
        series: xr.DataArray,
        library: Raster,
        derivation: Derivation,
        study: Study,
        options: JobOptions,
    ) -> None:
        self.library = as_library(library)
        bands = Bands.of(self.library)
        # Features have no wavelength, and are named after a band and what was taken of it.
        stems = tuple(f"{name}_" for name in (*Bands.of(series).names, derivation.index))
        if not any(name.startswith(stems) for name in bands.names):
            derivation = _for_spectra(series, derivation, source_of(self.library, "The library"))
        super().__init__(series, derivation, study, options)
        self.choose_answer("fraction", covers_of(self.library)[0])

    def learn(self, out: Path) -> Learned:
        self.store_features(out, None)
        notify("A library gives no reference, so the maps have no measured accuracy.")
        options = self.options
        return Learned(
            model=train(self.library, options.learner, like=self.image, **options.training)
        )


def _for_spectra(series: xr.DataArray, asked: Derivation, source: str) -> Derivation:
    """Compare spectra with a year's median in the leafy season, when most libraries are taken."""
    given = {"features": asked.kind, "smoothing": asked.smoothing, "extra": asked.extras}
    if others := [key for key, value in {**given, **asked.recipe, "months": ()}.items() if value]:
        raise OptionError(
            f"{source} holds spectra of one date, which have no {listing(others)}. Leave that "
            "out, or give pure points as the reference, with time='all' (--time all)."
        )
    months = asked.recipe.get("months")
    if months is None and (months := _green_months(series)):
        notify(
            f"The library is compared with each year's median in the greenest months, "
            f"{listing(months)}. Choose those of its own season with months= (--months)."
        )
    return SpectraOfYears.like(asked, months)


def _green_months(series: xr.DataArray) -> list[int] | None:
    colours = [Bands.of(series).find(colour) for colour in ("red", "nir")]
    if None in colours or not has_several_dates_a_year(series):
        return None
    clear = clear_dates(series)
    red, nir = probe_every_date(screened(series), colours)[clear].swapaxes(0, 1)
    greenness = pd.DataFrame(nir - red).quantile(0.75, axis=1)  # NDVI would saturate in spring
    by_month = greenness.groupby(dates_of(series).month[clear]).median().dropna()
    least = by_month.min() + _GREEN_SEASON * (by_month.max() - by_month.min())
    return by_month.index[by_month >= least].tolist() or None
