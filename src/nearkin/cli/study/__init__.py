"""What `nearkin fit` works out from a file: a model, its honest score, and how to read more."""
