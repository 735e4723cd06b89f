"""Set up ``.venv`` in this clone, then run the demo or the tests in it.

python bootstrap.py demo [options of ``fracdask demo``]
python bootstrap.py test [options of pytest]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "demo": (".", ["fracdask", "demo", "--overwrite"]),
    "test": (".[test]", ["pytest", "-q", "-n", "auto", "--dist", "loadfile"]),
}


def main(task: str = "", *options: str) -> int | str | None:
    """Install what ``task`` needs and run it."""
    if task not in TASKS:
        return __doc__
    requirement, command = TASKS[task]
    if not PYTHON.exists():
        venv.create(HOME, with_pip=True)
    print(f"Installing fracdask into {HOME}", file=sys.stderr)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", requirement]
    return subprocess.call(install, cwd=ROOT) or subprocess.call(
        [PYTHON, "-m", *command, *options], cwd=ROOT
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
