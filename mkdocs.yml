site_name: fleetmeans
strict: true
theme:
  name: readthedocs
nav:
  - index.md
  - migrating.md
  - choosing.md
  - text.md
  - codebooks.md
  - files.md
  - pipelines.md
  - models.md
  - reference.md
  - performance.md
  - benchmarks.md
  - architecture.md
  - exactness.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src, kernels]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
