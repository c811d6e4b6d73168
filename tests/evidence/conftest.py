import pytest


@pytest.fixture
def workspace(tmp_path):
    root = tmp_path / "work"
    files = {
        "src/app.py": "import os\nTIMEOUT = 30\n\ndef main():\n    # waits for\n    # the lock\n",
        "src/db.py": "POOL = 5\n",
        "my docs/a b.md": "Hello there\n",
        "Makefile": "all:\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
