site_name: rrbayes
site_description: Statistics on data hidden behind known noise
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Start:
      - index.md
      - tutorial.md
      - files.md
      - command-line.md
      - plots.md
      - saving.md
      - long-runs.md
      - limits.md
  - Surveys:
      - designs.md
      - surveys.md
      - evasion.md
      - samples.md
      - bayes.md
      - planning.md
      - simulation.md
  - Masked data:
      - masking.md
      - releases.md
  - Methods:
      - methods.md
      - masking-methods.md
      - calibration.md
      - papers.md
      - benchmarks.md
  - API reference:
      - reference/designs.md
      - reference/surveys.md
      - reference/results.md
      - reference/masking.md
      - reference/studies.md
      - reference/plots.md
      - reference/files.md

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            # What the package's own modules share is no promise to users.
            filters:
              - "!^_"
              - "!^(prepared|setup|solution|verdict|delta|spec|target|settings|run|theta|of|bind)$"
              - "!^(walk|tabulate|codings|arguments|item_states|read_columns|read_weights)$"
              - "!^(atoms|padded_atoms|table|log_moments|from_uniforms|publishable|as_noise)$"
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
