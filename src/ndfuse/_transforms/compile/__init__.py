"""Static graphs: `compile` traces a function once, and replays a tree of planned segments."""
