"""A folder that holds a study's settings as JSON and its finished blocks as NumPy archives."""

import json
from collections.abc import Iterator, Mapping
from io import BytesIO
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile

import jax
import numpy as np

from rrbayes.errors import InputError
from rrbayes.running.drafts import replacing
from rrbayes.simulation.study import Draws, Scenario

FORMAT = 1
# Of the estimators' results. The first has no mark in its folder.
EDITION = 2
# How many stored replicates are run again, to see that functions and data have not changed.
RECHECKED, _RECHECKED_IF_STALE = 4, 256


class Checkpoint:
    def __init__(self, folder: str | PathLike[str], settings: Mapping[str, str]) -> None:
        self.folder, self.edition = Path(folder), EDITION
        self.is_outdated = False  # whether it holds results that today's defaults would not give
        header, wanted = self.folder / "study.json", {"format": FORMAT, **settings}
        if self.folder.is_file():
            raise InputError(f"checkpoint={str(folder)!r} is a file. Give the path of a folder.")
        if not header.exists():
            if any(self.folder.glob("block-*.npz")):
                raise self._refusal("it has results but no study.json")
            self._write(header, json.dumps(wanted | {"edition": EDITION}, indent=1).encode())
            return
        try:
            stored = dict(json.loads(header.read_text()))
        except (TypeError, ValueError):
            raise self._refusal("its study.json cannot be read") from None
        self.edition = stored.pop("edition", 1)
        for name in {**wanted, **stored}:
            if stored.get(name) != wanted.get(name):
                was, now = (str(each.get(name))[:200] for each in (stored, wanted))
                raise self._refusal(f"its {name} is {was}, and here it is {now}")

    def blocks(self, number: int, scenario: Scenario) -> Iterator[Draws]:
        """The stored blocks of one scenario in order, once it is seen to reproduce them."""
        start = 0
        while (path := self._path(number, start)).exists():
            try:
                with np.load(BytesIO(path.read_bytes())) as archive:
                    block = Draws(*(archive[name] for name in Draws._fields))
            except (BadZipFile, EOFError, KeyError, NotImplementedError, OSError, ValueError):
                raise InputError(
                    f"The checkpoint file {str(path)!r} is damaged. Delete it, and its replicates "
                    "will be run again."
                ) from None
            stale = np.zeros(block.status.shape[1], bool)
            if self.edition < EDITION:
                block, stale = scenario.upgrade(block)
            if start == 0:
                self._recheck(block, scenario, stale)
            start += len(block.status)
            yield block

    def _recheck(self, block: Draws, scenario: Scenario, stale: np.ndarray) -> None:
        # A change of edition may show in only a few of the replicates.
        count = _RECHECKED_IF_STALE if stale.any() else RECHECKED
        again = scenario.run(np.arange(min(count, len(block.status))))
        differs = np.zeros(len(stale), bool)
        for new, old in zip(again, block, strict=True):
            if new.size:
                same = np.isclose(new, old[: len(new)], 1e-5, 1e-8, equal_nan=True)
                differs |= ~same.swapaxes(0, 1).reshape(len(stale), -1).all(1)
        if (differs & ~stale).any():
            raise self._refusal(
                "its first replicates differ from this study's, so a function, a prior or the data "
                "have changed"
            )
        self.is_outdated |= bool(differs.any())

    def check_open_to_more(self, stored: int) -> None:
        """Refuse to mix the results of two editions."""
        if self.is_outdated:
            raise InputError(
                f"The checkpoint {str(self.folder)!r} holds results of rrbayes 0.1, whose priors "
                f"or intervals have changed since, and a scenario has {stored:,} replicates. "
                "Ask for no more than it holds to open it, or give checkpoint= a new folder."
            )

    def save(self, scenario: int, start: int, block: Draws) -> None:
        np.savez(buffer := BytesIO(), allow_pickle=False, **block._asdict())
        self._write(self._path(scenario, start), buffer.getvalue())

    def _path(self, scenario: int, start: int) -> Path:
        return self.folder / f"block-{scenario}-{start}.npz"

    def _write(self, path: Path, content: bytes) -> None:
        """All or nothing, so that a killed study leaves no half-written file under this name."""
        if jax.process_index() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                draft.write_bytes(content)

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The checkpoint {str(self.folder)!r} belongs to a different study: {reason}. Restore "
            "those settings, or give checkpoint= a new folder."
        )
