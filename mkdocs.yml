site_name: RecBole-CDSR
site_description: Cross-domain sequential recommendation on RecBole
# So that the built site also opens from a folder, with no server.
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme would fetch its fonts from Google
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]

hooks: [scripts/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            separate_signature: true
            docstring_section_style: list

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Start:
      - Home: index.md
      - Concepts: concepts.md
      - From a new model to a paper's table: first-paper.md
      - From logs to production: production.md
      - Coming from RecBole: coming-from-recbole.md
  - Data:
      - own-data.md
      - files.md
      - text.md
  - Training:
      - training.md
      - evaluation.md
      - signals.md
      - workers.md
  - Research:
      - add-a-model.md
      - experiments.md
      - paper.md
  - Production:
      - recommending.md
      - lists.md
      - horizon.md
      - live-events.md
      - server.md
      - updating.md
      - new-data.md
      - backtest.md
  - Models:
      - models/abxi.md
      - models/abxiplus.md
      - models/abxilive.md
      - models/ca-cdsr.md
      - models/c2dsr.md
      - models/baselines.md
  - Measurements:
      - results.md
      - ablations.md
      - performance.md
  - Reference:
      - settings.md
      - python.md
      - formats.md
      - development.md
      - CHANGELOG.md
