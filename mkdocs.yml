site_name: gaussx
theme: readthedocs
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - installation.md
  - recipes.md
  - distributions.md
  - mixtures.md
  - selection.md
  - reading-fits.md
  - uncertainty.md
  - supervised.md
  - outliers.md
  - sequential.md
  - bayesian.md
  - missing-values.md
  - imperfect.md
  - large-data.md
  - wide-data.md
  - plots.md
  - file-format.md
  - migrating.md
  - mclust.md
  - numerics.md
  - performance.md
  - architecture.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false
            docstring_style: numpy
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
