import re
import subprocess
import sys

import pytest
from stage import HERE, environment


@pytest.mark.parametrize(("page", "printed"), [("e2b.md", "42"), ("sandboxes.md", "one")])
def test_the_manuals_sample_runs_unchanged(shared, page, printed):
    text = (HERE.parents[3] / "docs" / page).read_text()
    [sample] = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    said = subprocess.check_output([sys.executable, "-c", sample], env=environment(shared))
    assert said.decode().strip() == printed
