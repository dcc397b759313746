"""MkDocs hooks: a reference page for each public module, and links to files outside docs/.

The pages link to the repository's files by relative paths, as plain Markdown needs. Each such file
is copied into the site, and its links are pointed at the copy.
"""

import inspect
import logging
import posixpath
import re
from pathlib import Path
from types import ModuleType

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

from scripts import reference

ROOT = Path(__file__).parent.parent
log = logging.getLogger("mkdocs.hooks")


def reference_path(module: ModuleType) -> str:
    return f"reference/{module.__name__}.md"


def reference_page(module: ModuleType) -> str:
    names = sorted(reference.public_members(module), key=str.casefold)
    entries = (f"::: {module.__name__}.{name}" for name in names)
    return "\n\n".join([f"# {module.__name__}", inspect.getdoc(module) or "", *entries])


def table_of_modules() -> str:
    rows = ["| Module | Holds |", "|---|---|"]
    for module in reference.public_modules():
        summary = " ".join((module.__doc__ or "").split("\n\n")[0].split())
        rows.append(f"| [`{module.__name__}`]({reference_path(module)}) | {summary} |")
    return "\n".join(rows)


def on_config(config: MkDocsConfig) -> None:
    (section,) = (entry["Reference"] for entry in config.nav if "Reference" in entry)
    section[1:] = map(reference_path, reference.public_modules())


def on_files(files: Files, config: MkDocsConfig) -> None:
    def add(path: str, **source: str) -> None:
        if files.get_file_from_path(path) is None:
            unlisted = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, path, inclusion=unlisted, **source))

    def copy(path: str) -> str:
        """Put a file or folder of the repository into the site, and give its path there."""
        if path == "README.md":
            return "index.md"
        if (ROOT / path).is_dir():
            names = sorted(file.name for file in (ROOT / path).glob("[!._]*") if file.is_file())
            for name in names:
                copy(f"{path}/{name}")
            links = "".join(f"- [{name}]({name})\n" for name in names)
            add(f"{path}/index.md", content=f"# {path}/\n\n{links}")
            return f"{path}/index.md"
        if (ROOT / path).is_file():  # otherwise MkDocs reports the broken link
            add(path, abs_src_path=str(ROOT / path))
        return path

    def relink(page: File, outside: str) -> None:
        """Point at the copies those links of a page that start with the pattern `outside`."""
        page.content_string = re.sub(
            rf"\]\({outside}([^)#]+)",
            lambda link: f"]({copy(posixpath.normpath(link[1]))}",
            page.content_string,
        ).replace("](docs/", "](")

    for page in files.documentation_pages():
        relink(page, r"\.\./")
    relink(files.src_uris[copy("CHANGELOG.md")], "(?!docs/|https?:)")
    for module in reference.public_modules():
        add(reference_path(module), content=reference_page(module))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    return markdown.replace("<!-- modules -->", table_of_modules())


def on_page_content(html: str, **_: object) -> str:
    html = html.replace(" ± ", "&nbsp;±&nbsp;")  # a figure stays on one line with its error
    # GitHub needs `\|` for a bar in a table, even in code, where MkDocs would show the escape.
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)


def on_post_page(html: str, page: Page, **_: object) -> None:
    loads = r'(?:\ssrc|<link(?! rel="canonical")[^>]*\shref)="((?:https?:)?//[^"]*)'
    for address in re.findall(loads, html):
        log.warning(f"{page.file.src_uri} loads {address}; the site must use no other host")
