"""Models as files of JSON and raw arrays, which run no code when they are opened."""
