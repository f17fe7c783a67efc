"""The tour does what the manual says, and the manual's code is that of the examples."""

import re
import textwrap
from pathlib import Path

import pytest

from meeting import run_quietly

SOURCE = Path(__file__).resolve().parents[2]


def test_the_tour():
    assert run_quietly((SOURCE / "examples/tour.py").read_text()).splitlines() == [
        "1048576", "3 (1048576,)", "nothing came", "b'QUIET'", "3 [13  4]"]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_a_page_quotes_the_examples(page):
    sources = "".join(path.read_text() for path in (SOURCE / "examples").glob("*.py"))
    quotes = re.findall(r"```python\n(.*?)```", (SOURCE / page).read_text(), re.DOTALL)
    assert quotes
    assert [quote for quote in quotes if not any(textwrap.indent(quote, " " * n) in sources for n in (0, 4))] == []
