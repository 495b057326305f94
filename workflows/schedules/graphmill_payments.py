"""Retrains with Graphmill, which has an environment of its own. For Airflow 3."""

import subprocess
from datetime import timedelta

import pendulum
from airflow.sdk import dag, task

COMMAND = ['/opt/graphmill/bin/graphmill', 'retrain', '/srv/payments/payments.yaml']  # fmt: skip


@dag(
    dag_id="graphmill-payments",
    schedule="30 2 * * *",
    start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Berlin"),
    catchup=False,
    max_active_runs=1,
)
def retraining() -> None:
    @task(execution_timeout=timedelta(seconds=43200), retries=1)
    def retrain() -> None:
        subprocess.run(COMMAND, check=True)

    retrain()


retraining()
