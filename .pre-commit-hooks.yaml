- id: pipeplugin-check
  name: pipeplugin check
  description: Find the data-flow mistakes in airflow_pipeplugin jobs.
  # The check imports the DAG files, so it runs in the environment that has their dependencies.
  language: system
  entry: pipeplugin check
  args: [dags]
  pass_filenames: false
  types: [python]
