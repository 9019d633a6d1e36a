import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
MARKDOWN = MarkdownIt().enable("table")


def links(page):
    """Every target on a page, in Markdown or in HTML, but not in code."""
    html = MARKDOWN.render(page.read_text("utf-8"))
    return re.findall(r'<(?:a|img)\s[^>]*?(?:href|src)="([^"]*)"', html)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    html = MARKDOWN.render(page.read_text("utf-8"))
    slugs = Counter(
        re.sub(r"<[^>]*>|&\w+;|[^\w\- ]", "", heading).lower().replace(" ", "-")
        for heading in re.findall(r"<h\d>(.*?)</h\d>", html)
    )
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def broken_links(page):
    def resolves(url):
        target = page.parent / unquote(url.path) if url.path else page
        return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))

    urls = map(urlsplit, dict.fromkeys(links(page)))
    return [url.geturl() for url in urls if not url.scheme and not resolves(url)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_their_anchors_resolve(page):
    assert broken_links(page) == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= {*links(ROOT / "README.md")}


def test_a_missing_file_picture_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# What's `k`?\n\n```\n# Comment\n[code](ignored.md)\n```\n\n"
        '[a](#whats-k) [b](page.md#comment) [c](gone.md) <img width="9" src="gone.png">\n'
    )
    assert broken_links(page) == ["page.md#comment", "gone.md", "gone.png"]
