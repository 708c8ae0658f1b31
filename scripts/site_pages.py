"""MkDocs hooks that bring the README and its neighbours into the site, with links that also work in the repository."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PLACES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CITATION.cff": "CITATION.cff", "LICENSE": "LICENSE"}


def on_files(files, config):
    for name, place in PLACES.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        files.append(File.generated(config, place, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    for name, place in PLACES.items():
        markdown = markdown.replace(f"](../{name}", f"]({place}")
    return markdown
