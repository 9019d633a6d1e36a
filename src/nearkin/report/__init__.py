"""What a person is shown: the study of a table, its HTML page, and the demo's picture."""
