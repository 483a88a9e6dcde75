"""The tab that shows a run's jobs in Airflow."""
