"""Links in the manual, and mentions of its pages in the source, lead to a file and a heading that exist."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.md")]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


def resolves(link, source, folder):
    path, _, anchor = link.partition("#")
    target = folder / path if path else source
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


def test_every_link_leads_to_a_file_and_to_one_heading():
    broken = [(page.name, link) for page in PAGES for link in links(page) if not resolves(link, page, page.parent)]

    assert broken == []


def test_every_page_that_the_source_mentions_exists():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["mypy"]["packages"]
    files = [path for folder in [*packages, "deploy", "tests"] for path in (ROOT / folder).rglob("*")]
    sources = [path for path in [*files, ROOT / "docker-compose.yml"] if path.suffix in {".py", ".html", ".yml"}]
    mentions = [
        (path, link) for path in sources for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    ]

    assert mentions
    assert [(path, link) for path, link in mentions if not resolves(link, path, ROOT)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}

    assert set(ROOT.glob("docs/*.md")) - linked == set()
