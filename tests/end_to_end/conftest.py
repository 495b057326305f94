import shutil
from pathlib import Path

import pytest
from sqlalchemy import make_url

from pipeline.tracking import client


@pytest.fixture(scope="session", autouse=True)
def new_registries_are_copies(tmp_path_factory):
    """MLflow takes seconds to lay out a database. Commands in processes of their own still have it do so."""
    empty, real = tmp_path_factory.mktemp("registry"), client.MlflowClient
    real(client.local_uri(empty), client.local_uri(empty)).search_registered_models()

    def copied(uri, registry):
        if uri.startswith("sqlite") and not (path := Path(make_url(uri).database)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(empty / "mlflow.db", path)
        return real(uri, registry)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "MlflowClient", copied)
        yield
