"""Functions from neighbours to answers. None of them keeps state or knows an estimator."""
