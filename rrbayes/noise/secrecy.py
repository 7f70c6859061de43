"""Random numbers that stay secret even from someone who learns many of them."""

import hashlib
import secrets

import numpy as np

from rrbayes.errors import check_integer


def secret_uniforms(count: int, seed: int | None, context: bytes) -> np.ndarray:
    """Uniform numbers strictly between 0 and 1, from SHAKE-256.

    Respondents know their own values and so their own draws, from which the state of an ordinary
    generator can be worked out. The key is 256 bits of system entropy, or else the seed. Streams
    of different `context` are independent, even under one seed.
    """
    if seed is not None:
        check_integer("seed", seed, least=0)
    key = secrets.token_bytes(32) if seed is None else str(int(seed)).encode()
    stream = hashlib.shake_256(hashlib.sha256(key).digest() + context).digest(8 * count)
    return ((np.frombuffer(stream, "<u8") >> 12) + 0.5) / 2**52
