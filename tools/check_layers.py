"""Checks that each module includes only what the table in docs/architecture.md allows it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROW = re.compile(r"^\| `src/(\w+)/` \|[^|]*\|([^|]*)\|$", re.MULTILINE)
HEADERS = re.compile(r"`(\w+\.h)`")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def read_table(page: str) -> tuple[dict[str, set[str]], dict[str, str]]:
    """What each module may use, and the module that owns each public header."""
    uses, owners = {}, {}
    for row in ROW.finditer(page):
        uses[row[1]] = set(re.findall(r"\w+", row[2]))
        owners.update(dict.fromkeys(HEADERS.findall(row[0]), row[1]))
    return uses, owners


def reachable(module: str, uses: dict[str, set[str]]) -> set[str]:
    return {module}.union(*(reachable(other, uses) for other in uses[module]))


def faults(root: Path) -> list[str]:
    uses, owners = read_table((root / "docs" / "architecture.md").read_text())
    found = []
    for path in sorted([*root.glob("src/**/*.[ch]"), *root.glob("cli/**/*.[ch]"), *root.glob("examples/*.c")]):
        top, module = path.relative_to(root).parts[:2]
        if top == "src" and module not in uses:
            found.append(f"src/{module}/ is not in the table")
            continue
        for header in INCLUDE.findall(path.read_text()):
            folder, _, name = header.partition("/")
            if top == "src":
                target = owners.get(name, "unlisted") if folder == "servemem" else folder if name else module
                known = folder == "servemem" or (root / "src" / folder).is_dir()
                allowed = not known or target in reachable(module, uses)
            else:
                allowed = not name or not (root / "src" / folder).is_dir()
            if not allowed or ".." in header:
                found.append(f"{path.relative_to(root)} may not include {header}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(ROOT)) or 0)
