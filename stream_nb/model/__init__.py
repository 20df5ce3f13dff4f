"""From counts to probabilities. Start at `model`, then `naive_bayes`. No I/O."""
