site_name: shm_replay
site_dir: build/site
use_directory_urls: false  # so that it can be read from the disk too
hooks: [scripts/site_hooks.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
not_in_nav: /repository/

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - guides/cleanrl-and-sb3.md
      - guides/pixels.md
      - guides/sequences.md
      - guides/robots.md
      - guides/many-agents.md
      - guides/language-models.md
      - guides/slurm.md
      - guides/ray.md
  - Topics:
      - concepts.md
      - windows.md
      - editing.md
      - queues.md
      - disk.md
      - multi-agent.md
      - configuration.md
      - launching.md
      - command-line.md
      - data-files.md
      - integrations.md
      - other-libraries.md
  - Reference:
      - All names: reference/index.md
      - reference/core.md
      - reference/recipes.md
      - reference/datasets.md
      - reference/launch.md
      - reference/integrations.md
      - reference/commands.md
      - reference/config.md
  - More:
      - troubleshooting.md
      - guarantees.md
      - performance.md
      - internals.md
