"""A real Airflow on this machine, and a demonstration that runs on it."""
