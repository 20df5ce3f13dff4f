"""Giving claims the embeddings of the model whose ledger they enter."""

from msgspec.structs import replace

from stream_nb.features.vectors.embedding import embed, stamp_of
from stream_nb.ledger.claim_batch import Claims
from stream_nb.spec import ModelSpec


def with_embeddings(claims: Claims, spec: ModelSpec) -> Claims:
    """Return the claims with embeddings by this model's encoder, and by no other. Those that they have are kept."""
    if not spec.encoder:
        return replace(claims, embeddings=[None] * len(claims)) if any(claims.embeddings) else claims
    stamp = stamp_of(spec)
    embeddings = [
        held if held and held.startswith(stamp) else embed(spec, text) if text and label else None
        for held, text, label in zip(claims.embeddings, claims.texts, claims.labels, strict=True)
    ]
    return replace(claims, embeddings=embeddings)
