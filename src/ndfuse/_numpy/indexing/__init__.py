"""Reading and writing by keys, masks and positions."""
