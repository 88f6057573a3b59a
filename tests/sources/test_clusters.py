"""The manual's recipes for Spark and Ray, each on a cluster of this machine alone."""

import re
import sys

import numpy as np
import platformdirs
import pyarrow.parquet as pq
import pytest

import fleetmeans
from tests.samples import ROOT

PAGE = (ROOT / "docs/files.md").read_text("utf-8")
WRITING_THE_FILES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0]
SPARK, RAY = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)

pytestmark = pytest.mark.slow


@pytest.fixture
def embeddings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(WRITING_THE_FILES, {})
    return fleetmeans.Parquet("embeddings", "embedding")


def assert_labeled(folder, model, source):
    written = pq.read_table(folder).sort_by("id")
    assert np.array_equal(written["id"], np.arange(source.n_rows))
    assert np.array_equal(written["cluster"], model.predict(source))


def test_spark(embeddings, monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    builder = sql.SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with builder.getOrCreate():
        recipe = {}
        exec(SPARK, recipe)
        with pytest.raises(ValueError, match=r'mapInArrow.*"Spark" in docs/files\.md'):
            fleetmeans.KMeans(2).fit(recipe["frame"])
    assert_labeled("from-spark", recipe["model"], embeddings)


def test_ray(embeddings, monkeypatch, tmp_path):
    # Without this file in its home, Ray asks the network which cloud it is on.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("XDG_CACHE_HOME", platformdirs.user_cache_dir())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # so it stays on the loopback
    ray = pytest.importorskip("ray")
    with ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=2**28):
        recipe = {}
        exec(RAY, recipe)
        with pytest.raises(ValueError, match=r'map_batches.*"Ray" in docs/files\.md'):
            fleetmeans.KMeans(2).fit(recipe["rows"])
    assert_labeled("from-ray", recipe["model"], embeddings)
