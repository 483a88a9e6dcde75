"""Turns a plan into Airflow task groups. The only layer that imports Airflow."""
