# The manual: `./run --group docs mkdocs serve`. It needs no network to build or to read.
site_name: Spectrail
site_description: Predictive models from event logs of any size.
strict: true
use_directory_urls: false  # so that the built pages open from a folder too
exclude_docs: hooks.py

theme:
  name: material
  font: false  # no web fonts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [site.css]

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "!^(family|contents|shared|chances|to_json)$"]
            heading_level: 3
            inherited_members: true
            line_length: 90
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Start here:
      - Overview: index.md
      - start/install.md
      - start/tutorial.md
  - Guides:
      - guides/input.md
      - guides/outcomes.md
      - guides/sensors.md
      - guides/anomalies.md
      - guides/catalogues.md
      - guides/decisions.md
      - guides/tables.md
      - guides/using.md
      - guides/notebook.md
      - guides/nightly.md
      - guides/serving.md
      - guides/integrations.md
      - guides/scaling.md
      - guides/privacy.md
  - Concepts:
      - concepts/pipeline.md
      - concepts/episodes.md
      - concepts/method.md
      - concepts/trees.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/outputs.md
      - reference/server.md
      - reference/input.md
      - reference/findings.md
      - reference/builds.md
      - reference/tables.md
      - reference/simulators.md
      - reference/store-format.md
      - reference/paper.md
      - CHANGELOG.md
  - Figures:
      - figures/index.md
      - figures/sequences.md
      - figures/outcomes.md
      - figures/sensors.md
      - figures/anomalies.md
      - figures/catalogues.md
      - figures/control.md
      - figures/tables.md
      - figures/speed.md
      - figures/nights.md
      - figures/clusters.md
      - figures/serving.md
      - figures/unattended.md
  - For developers:
      - CONTRIBUTING.md
      - architecture.md
