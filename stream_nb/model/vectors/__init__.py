"""Vectors beside the counts: a Gaussian class model (`gaussian`), weighed by `scoring` with what `fit` found."""
