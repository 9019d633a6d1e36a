"""What a person is shown of a study: text for the terminal, JSON, and an HTML page."""
