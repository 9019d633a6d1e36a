import re
import runpy
from pathlib import Path

import nearkin

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_is_what_the_docstrings_give():
    render = runpy.run_path(str(DOCS / "build_api.py"))["render"]
    assert (DOCS / "api.md").read_text("utf-8") == render(), "Run: python docs/build_api.py"


def test_every_public_name_has_one_entry():
    entries = re.findall(r"^### `(\w+)`$", (DOCS / "api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(entries) == sorted(nearkin.__all__), "List each name in docs/build_api.py"
