"""The examples of README.md and docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
