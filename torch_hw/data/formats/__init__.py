"""One reader for each format. Tables come out as cells, and the others as a matrix."""
