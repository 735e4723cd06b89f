"""The main job on a simulated city."""

from pathlib import Path

from fracdask.io.outputs import require_free, staged_outputs
from fracdask.io.raster import PathLike
from fracdask.workflows.fractions import OUTPUTS, Outcome, map_fractions
from fracdask.workflows.simulation import simulate_city, write_city

_INPUTS = ("image.tif", "reference.tif", "reference.qml", "truth.tif", "truth.qml")


def demo(folder: PathLike = "fracdask-demo", *, seed: int = 0, overwrite: bool = False) -> Outcome:
    """Simulate a city, write it as ordinary files, and run `map_fractions` on them.

    Parameters
    ----------
    folder : path, default "fracdask-demo"
        Gets the results, and in ``simulated/`` the image, the reference (labelled in patches)
        and the whole true class map.
    seed : int, default 0
        Seeds the city and the job.
    overwrite : bool, default False
        Replace the files of an earlier demo.

    Returns
    -------
    Outcome
    """
    inputs = Path(folder) / "simulated"
    for name in OUTPUTS:
        require_free(Path(folder) / name, overwrite)
    with staged_outputs(inputs, _INPUTS, overwrite) as scratch:
        write_city(simulate_city(250, seed), scratch)
    return map_fractions(
        inputs / "image.tif", inputs / "reference.tif", folder, seed=seed, overwrite=overwrite,
        title="Land-cover fractions of a simulated city",
    )  # fmt: skip
