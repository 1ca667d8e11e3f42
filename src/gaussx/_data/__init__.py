"""Input handling: table conversion, row sources, column statistics and subsampling."""
