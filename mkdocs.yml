# Read by Zensical: `zensical serve`, or `zensical build`.
site_name: fracdask
site_description: Land-cover fractions for every pixel, and how far to trust them
use_directory_urls: false  # so that the built manual also opens from disk
exclude_docs: "*.py"

theme:
  font: false
  palette:
    primary: teal
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Recipes: [city-trees.md, impervious-change.md, hyperspectral.md, area-estimate.md]
  - Jobs and input: [commands.md, images.md, reference.md]
  - Methods: [models.md, unmixing.md, series.md, objects.md]
  - Results: [accuracy.md, rates.md, looking.md, formats.md]
  - Look-up: [scaling.md, api.md, equivalents.md, speed.md, architecture.md]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false  # the keywords behind **options are listed by name
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
