import re
import subprocess
import sys
from pathlib import Path

from tests.support.service import Service

ROOT = Path(__file__).parents[1]


def test_the_readmes_example_runs():
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    with Service() as service:
        environment = service.environment() | {"ORCHESTRATOR_URL": service.url}
        printed = subprocess.check_output([sys.executable, "-c", example], env=environment, text=True)
    assert re.fullmatch(r"/workspace/app\nsbx-placeholder-\w+\n\nTrue\n", printed)


def test_every_page_is_linked_and_every_link_leads_somewhere():
    linked = set()
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            linked.add((page.parent / target).resolve())
    assert set(ROOT.resolve().glob("docs/*.md")) <= linked
