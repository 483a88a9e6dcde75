"""`read_csv`: its dialects, its header, and cutting a file outside quotes."""
