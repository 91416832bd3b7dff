"""Hadoop's own mini cluster: HDFS through WebHDFS, and Spark on YARN."""

import fsspec
import pytest

import aangel
from aangel import InputError
from tests.engines import spark_cluster
from tests.engines.daemons import require, unavailable
from tests.engines.workloads import assert_as_local, table_for, trained
from tests.support import ROOT, command, succeed, wait_until

JARS, WEB_PORT, PORT = ROOT / "build" / "hadoop", 9870, 8020
WEB = f"webhdfs://127.0.0.1:{WEB_PORT}"
SETTINGS = {
    "dfs.permissions.enabled": "false",
    "dfs.replication": "1",
    "yarn.minicluster.fixed.ports": "true",
    "yarn.minicluster.use-rpc": "true",
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.nodemanager.resource.memory-mb": "8192",
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": "100",
    "yarn.scheduler.capacity.maximum-am-resource-percent": "0.5",
}


@pytest.fixture(scope="module")
def configuration(daemons):
    """The folder that HADOOP_CONF_DIR should name."""
    require("java")
    if not JARS.is_dir():
        unavailable("needs Hadoop's jars, which `make engines` fetches")
    (folder := daemons.folder / "conf").mkdir()
    java = ("java", "--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", f"{JARS}/*")
    manager = ("org.apache.hadoop.mapreduce.MiniHadoopClusterManager", "-format")
    ports = ("-nnport", PORT, "-nnhttpport", WEB_PORT, "-rmport", 8032)
    settings = [word for pair in SETTINGS.items() for word in ("-D", "=".join(pair))]
    files = ("-writeConfig", folder / "yarn-site.xml", "-writeDetails", folder / "details")
    daemons.start("hadoop", *java, *manager, *ports, *settings, *files, **spark_cluster.ENVIRONMENT)
    log = daemons.folder / "hadoop.log"
    wait_until(lambda: (folder / "details").exists() or 'thread "main"' in log.read_text(), 150)
    assert (folder / "details").exists(), log.read_text()[-2000:]
    # Spark's jars lack the mini cluster's own map of racks.
    written = (folder / "yarn-site.xml").read_text().replace("StaticMapping", "ScriptBasedMapping")
    for name in ("core", "yarn"):
        (folder / f"{name}-site.xml").write_text(written)
    return folder


@pytest.fixture(scope="module")
def hdfs(configuration):
    system, table = fsspec.url_to_fs(WEB)[0], table_for("logistic")
    for name, rows in (("part-0.csv", table[:4000]), ("part-1.csv", table[4000:])):
        system.pipe_file(f"/visits/{name}", rows.to_csv(index=False).encode())
    system.pipe_file("/visits/_SUCCESS", b"")
    system.pipe_file("/visits.parquet", table.to_parquet(row_group_size=1000))
    system.mkdir("/models")
    return system


@pytest.mark.parametrize(
    ("data", "seed"), [("visits", 1), ("visits/*.csv", 2), ("visits.parquet", 3)]
)
def test_data_on_hdfs_and_a_model_that_replaces_the_last(hdfs, data, seed):
    model = f"{WEB}/models/visits"
    succeed(
        "train",
        "logistic",
        f"{WEB}/{data}",
        "--label=bought",
        "--threads=2",
        "--seed",
        seed,
        "--model",
        model,
    )
    assert_as_local(aangel.load(model), "logistic", random_state=seed)
    succeed("predict", model, f"{WEB}/{data}", "--output", f"{WEB}/models/scores.csv")
    assert hdfs.cat_file("/models/scores.csv").count(b"\n") == 6001
    assert sorted(hdfs.ls("/models")) == [
        f"/models/{name}" for name in ("scores.csv", "visits", "visits.html")
    ]


def test_a_job_resumes_from_checkpoints_on_hdfs(hdfs):
    def interrupt(event):
        if event["kind"] == "checkpoint":
            raise InterruptedError

    options = {"checkpoint": f"{WEB}/run", "epochs": 600}
    with aangel.LocalCluster(workers=2, servers=2, threads=1) as cluster:
        with pytest.raises(InterruptedError):
            trained(
                "logistic",
                f"{WEB}/visits",
                cluster,
                on_event=interrupt,
                checkpoint_seconds=0.05,
                **options,
            )
        events = []
        model = trained("logistic", f"{WEB}/visits", cluster, on_event=events.append, **options)
    assert [event["step"] > 0 for event in events if event["kind"] in ("restart", "warning")] == [
        True
    ]
    assert_as_local(model, "logistic", epochs=600)
    assert not hdfs.ls("/run")


def test_without_libhdfs_the_message_names_webhdfs(hdfs):
    run = command("inspect", f"hdfs://127.0.0.1:{PORT}/models/visits")
    assert run.status == 2 and "webhdfs://" in run.err


@pytest.mark.timeout(400)
def test_spark_on_yarn(configuration, hdfs, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(configuration))
    settings = {"spark.executor.instances": "2", "spark.executor.cores": "1"}
    settings["spark.yarn.jars"] = f"local:{spark_cluster.HOME}/jars/*"
    with spark_cluster.session("yarn", **settings) as spark:
        frame = spark.read.parquet(f"hdfs://127.0.0.1:{PORT}/visits.parquet")
        with pytest.raises(InputError, match="3 workers need as many task slots, but Spark has 2"):
            trained("logistic", frame, aangel.SparkCluster(spark, workers=3))
        model = aangel.GBDTClassifier(n_estimators=20).fit(frame, label="bought")
    assert_as_local(model.model_, "gbdt")
