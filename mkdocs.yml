# `scripts/docs` serves this site. It loads nothing from other hosts.
site_name: pacpair
use_directory_urls: false # so that an <img> has the same path as in plain Markdown
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
watch: [CHANGELOG.md]
hooks: [scripts/site_pages.py]

nav:
  - Start:
      - Install and reproduce: index.md
      - choosing.md
      - CHANGELOG.md
  - Research guide:
      - pairs.md
      - losses.md
      - sampling.md
      - training.md
      - networks.md
      - noisy-labels.md
      - metrics.md
      - sweeps.md
      - online.md
  - Theory:
      - guarantees.md
      - stability.md
      - paper.md
      - departures.md
      - proofs.md
  - Applications:
      - command-line.md
      - files.md
      - estimators.md
      - leaderboard.md
      - audit.md
      - saved-models.md
  - Reference: # the hook adds a page for each public module
      - reference.md
  - Measurements and architecture:
      - accuracy.md
      - speed.md
      - data.md
      - architecture.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub's

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts.site_reference]
            annotations_path: source
            docstring_section_style: list
            filters: []
            group_by_category: false
            line_length: 96
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
