"""What Airflow lists about this package, and its section of airflow.cfg."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-pipeplugin",
        "name": "Pipeplugin",
        "description": "Training-data jobs that are checked before they run and resume exactly after any crash.",
        "config": {
            "pipeplugin": {
                "description": "Settings of airflow-pipeplugin.",
                "options": {
                    "workspace": {
                        "description": (
                            "Where jobs keep their blobs and progress: a folder, or a URL such as "
                            "s3://conn_id@bucket/prefix, that every worker and the API server can reach. "
                            "A job's own workspace and PIPEPLUGIN_WORKSPACE come first. "
                            "If it is empty, the folder pipeplugin under AIRFLOW_HOME is used."
                        ),
                        "version_added": "0.1.0",
                        "type": "string",
                        "example": "s3://aws_default@my-bucket/pipeplugin",
                        "default": "",
                    }
                },
            }
        },
    }
