"""`Array`: views of cells, indexing, operators, printing and exchange with other libraries."""
