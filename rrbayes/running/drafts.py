"""Writing a file or a folder whole, or not at all."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` if the block succeeds, with that file's permissions.

    It lies beside `path`. Out of a temporary folder, Windows would keep it private for good.
    """
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        if path.is_file():
            draft.touch(0o600)
            shutil.copymode(path, draft)
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)
