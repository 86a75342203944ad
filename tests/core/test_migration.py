"""Every name that the porting guide gives as ours exists."""

import re
from functools import reduce
from pathlib import Path

import ndfuse as nf

PAGE = Path(__file__).parents[2] / "docs" / "migration.md"


def test_our_names_in_the_tables_resolve():
    text = PAGE.read_text(encoding="utf-8")
    tables = text[text.index("## Arrays") :]
    cells = [line.split(" | ")[1] for line in tables.splitlines() if line.startswith("| ")]
    names = {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)} | set(
        re.findall(r"`nf\.([\w.]+)", text)
    )
    assert len(names) > 300
    # Some attributes are set on each instance.
    with nf.memory.Scope() as scope:
        instances = {nf.Device: nf.default_device(), nf.memory.Scope: scope}

    def member(owner, name):
        return getattr(instances.get(owner, owner) if isinstance(owner, type) else owner, name, None)

    missing = {name for name in names if reduce(member, name.split("."), nf) is None}
    assert not missing
