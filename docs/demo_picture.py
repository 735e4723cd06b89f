"""Draw ``demo.png`` from the demo's results: ``python docs/demo_picture.py fracdask-demo``."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import fracdask as fd

folder = Path(sys.argv[1])
image = fd.open_image(folder / "simulated/image.tif")
result = fd.open_store(folder / "fractions.zarr")
figure = Figure((13, 3.9), layout="constrained")
axes = figure.subplots(1, 3, sharey=True)
fd.plot.composite(image, ["nir", "red", "green"], ax=axes[0])
fd.plot.fractions_rgb(result, ax=axes[1])
fd.plot.fractions(result, "tree", ax=axes[2])
for ax in axes:
    ax.label_outer()
figure.savefig(Path(__file__).with_name("demo.png"), dpi=90)
