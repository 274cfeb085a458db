"""Store keys.

    root       = SHA-256(the engine's identity, the adapter's content, the cache salt)
    digest[i]  = SHA-256(digest[i - 1] or root, the tokens, media and embeddings of unit i)
    key        = SHA-256(one worker's description of one cache group, digest of the block's end)

vLLM's own block hashes are not used. They depend on PYTHONHASHSEED, may be 128-bit xxHash, and name
an adapter by its path (vLLM 0.32, v1/core/kv_cache_utils.py).
"""

from __future__ import annotations

import hashlib
import json
import re
import struct
from collections.abc import Iterable, Mapping
from typing import Any

# Raise it when a key or the bytes under one change meaning.
FORMAT = 1

_CONTENT_HASH = re.compile(r"[0-9a-f]{64,}")


def digest_of(fields: Mapping[str, Any]) -> bytes:
    """The digest of JSON data, whatever the order of its keys."""
    text = json.dumps([FORMAT, fields], sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).digest()


def block_keys(namespace: bytes, digests: Iterable[bytes]) -> list[bytes]:
    """The keys under which the worker and group of `namespace` keep these blocks."""
    return [hashlib.sha256(namespace + digest).digest() for digest in digests]


class Chain:
    """The digests of the prefixes of a vLLM request, one for each `unit_tokens` tokens.

    A draft model such as EAGLE stores, at each position, a value made from the tokens after it.
    `lookahead_tokens` of them are then part of a unit.
    """

    def __init__(self, root: bytes, unit_tokens: int, lookahead_tokens: int = 0, hashed_media: bool = True) -> None:
        self._root = root
        self._unit_tokens = unit_tokens
        self._lookahead_tokens = lookahead_tokens
        self._hashed_media = hashed_media
        self._digests: list[bytes] = []

    def extend(self, request: Any, tokens: int) -> int:
        """Cover as many of the first `tokens` tokens as can be; returns how many that is."""
        unit = self._unit_tokens
        tokens = min(tokens, request.num_tokens - self._lookahead_tokens)
        for start in range(len(self._digests) * unit, tokens - unit + 1, unit):
            content = self._content(request, start, start + unit + self._lookahead_tokens)
            if content is None:
                break
            parent = self._digests[-1] if self._digests else self._root
            self._digests.append(hashlib.sha256(parent + content).digest())
        return max(0, min(len(self._digests), tokens // unit)) * unit

    def digest(self, tokens: int) -> bytes:
        """The digest of the first `tokens` tokens, a multiple of the unit that has been covered."""
        return self._digests[tokens // self._unit_tokens - 1]

    def _content(self, request: Any, start: int, end: int) -> bytes | None:
        """All that the model reads at these positions; None when some of it has no lasting name."""
        extras: dict[str, Any] = {}
        for index, item in enumerate(request.mm_features or ()):
            place = item.mm_position
            if place.offset < end and start < place.offset + place.length:
                # Any other name is a request counter or a client's label, which the next engine
                # may give to another image.
                if not self._hashed_media or not _CONTENT_HASH.fullmatch(item.mm_hash or ""):
                    return None
                extras[f"media {index}"] = [item.modality, item.mm_hash, place.offset, place.length]
        if request.prompt_embeds is not None and start < len(request.prompt_embeds):
            rows = request.prompt_embeds[start:end]
            # Through float32, which holds every 16-bit value exactly and which NumPy knows.
            extras["embeddings"] = hashlib.sha256(rows.float().numpy().tobytes()).hexdigest()
            extras["is_token"] = list((request.prompt_is_token_ids or ())[start:end])
        token_ids = struct.pack(f"<{end - start}q", *request.all_token_ids[start:end])
        return token_ids + digest_of(extras) if extras else token_ids
