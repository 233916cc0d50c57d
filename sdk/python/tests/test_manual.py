"""The samples of the README and of the package's page, as a reader would join them."""

import re
import sys
import textwrap

from support import REPOSITORY, Model, output, write

# What the page's later samples take to be there.
PRELUDE = """
import asyncio
from dataclasses import dataclass
from outboard import Approval, Box, Text, ToolCall

@dataclass
class Order:
    day: str

database = {7: Order("Monday")}
"""


def samples(page: str) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", (REPOSITORY / page).read_text(), re.M | re.S)


def run(program: str) -> str:
    return output(sys.executable, "-c", program)


def within(opening: str, body: str) -> str:
    return f"{opening}\n{textwrap.indent(body, '    ')}"


def run_async(body: str) -> str:
    return run(f"{PRELUDE}\n{within('async def main():', body)}\nasyncio.run(main())")


def test_the_readme(model: Model):
    model.on("hello world", write("hello.py", 'print("Hello")\n'), "I made hello.py.")
    [sample] = samples("README.md")
    assert run_async(sample).splitlines()[:2] == ["I made hello.py.", "42"]


def test_the_page(model: Model):
    model.on("hello world", "I made hello.py.")
    model.on("Review parser.py", '{"bugs": []}')
    model.on("Fix them", write("parser.py", ""), "Fixed.")
    model.on("order 7", ("box__find_order", {"id": 7}), "It is not.")
    first, *rest = samples("docs/python.md")
    assert run(first).strip() == "I made hello.py."

    printed = run_async(within("async with Box() as box:", "\n".join(rest)))
    assert "Write {" in printed and "Fixed.Monday" in printed and "True 0 hi" in printed
    assert "Monday" in model.heard()
