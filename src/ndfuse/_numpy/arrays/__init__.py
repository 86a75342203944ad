"""An array as an object: its attributes, its text, its evaluation and its exchange with other libraries."""
