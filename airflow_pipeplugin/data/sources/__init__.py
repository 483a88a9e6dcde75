"""Where a pipe starts. Importing a source loads neither numpy nor pyarrow."""
