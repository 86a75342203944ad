"""How a call of a public function reaches our code, or NumPy's."""
