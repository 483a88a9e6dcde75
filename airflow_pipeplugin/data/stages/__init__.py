"""The stages of a pipe, one kind to a file. Importing them loads neither numpy nor pyarrow."""
