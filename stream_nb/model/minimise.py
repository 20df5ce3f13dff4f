"""L-BFGS for a smooth, strictly convex loss. Importing scipy's would add 23 MB to every worker that learns."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from stream_nb.model.delta import Floats

SHORTENINGS = 0.5 ** np.arange(20)  # of a step that goes too far
_REMEMBERED = 10  # steps
_SUFFICIENT = 0.1  # of the gain that the slope promises


def minimise(evaluate: Callable[[Floats], tuple[float, Floats]], size: int, steps: int, least_gain: float) -> Floats:
    """From zeros, until a step gains only `least_gain` of the loss. `evaluate` gives the loss and its gradient."""
    point = np.zeros(size)
    loss, gradient = evaluate(point)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED)
    for _ in range(steps):
        direction = _direction(gradient, history)
        for shortening in SHORTENINGS:
            step = -shortening * direction
            new_loss, new_gradient = evaluate(point + step)
            if new_loss <= loss + _SUFFICIENT * (gradient @ step):
                break
        else:
            break
        point += step
        if loss - new_loss <= least_gain * max(loss, 1):
            break
        history.append((step, new_gradient - gradient))
        loss, gradient = new_loss, new_gradient
    return point


def _direction(gradient: Floats, history: Sequence[tuple[Floats, Floats]]) -> Floats:
    """The gradient over the curvature that past steps, with their changes of the gradient, have shown."""
    if not history:
        return gradient / max(float(np.linalg.norm(gradient)), 1)
    direction, shares = gradient.copy(), []
    for step, change in reversed(history):
        shares.append(step @ direction / (step @ change))
        direction -= shares[-1] * change
    step, change = history[-1]
    direction *= step @ change / (change @ change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction += (share - change @ direction / (step @ change)) * step
    return direction
