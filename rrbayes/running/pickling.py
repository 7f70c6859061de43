"""Pickling for worker processes. `rb.save` is the format that lasts."""

import pickle
from inspect import isfunction
from typing import Any


class HoldsFunctions:
    """Lets an object travel with lambdas and a notebook's functions, which pickle cannot name."""

    def __getstate__(self) -> dict[str, Any]:
        return _portable(vars(self))


def _portable(value: Any) -> Any:
    if type(value) is dict:
        return {name: _portable(own) for name, own in value.items()}
    return _ByValue(value) if isfunction(value) else value


class _ByValue:
    def __init__(self, function: Any) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self.function),)
