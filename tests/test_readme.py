import re
from pathlib import Path

from tests.support import evidence
from tests.support.programs import run_program
from tests.support.services import furnish_home

ROOT = Path(__file__).parents[1]


def test_first_example_runs_protected(sshd, home):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    furnish_home(home, sshd)
    result = run_program(example.replace('"example.org"', f'"{sshd.host}", {sshd.port}'))
    assert (result.stdout, result.stderr) == ("b'hello\\n'\n", "")
    assert evidence.watches("begin")[0]["keys_in_python"] is False


def test_every_page_is_listed_and_every_link_leads_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = {page: re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()) for page in pages}
    assert [link for page in pages for link in links[page] if not (page.parent / link).exists()] == []
    assert {ROOT / link for link in links[pages[0]]} >= set(pages[1:])
