"""Spark sessions on real clusters."""

import os
import sys
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from tests.engines.daemons import is_listening
from tests.support import ROOT, wait_until

HOME, PORT = Path(pyspark.__file__).parent, 7077
MASTER = f"spark://127.0.0.1:{PORT}"
ENVIRONMENT = {
    "SPARK_HOME": str(HOME),
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYSPARK_PYTHON": sys.executable,
    # These JVMs are short-lived, so their best compiler only costs time.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.executor.cores": "2",
    "spark.executor.memory": "600m",
    "spark.executorEnv.PYTHONPATH": str(ROOT),
    # YARN gives containers another home, where they would compile again.
    "spark.executorEnv.AANGEL_CACHE": os.environ.get("AANGEL_CACHE")
    or str(Path.home() / ".cache/aangel"),
    "spark.sql.shuffle.partitions": "4",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def session(master, **settings):
    os.environ.update(ENVIRONMENT)
    if master == MASTER:  # An earlier session on YARN leaves Hadoop's settings in the JVM.
        settings |= {"spark.hadoop.fs.defaultFS": "file:///", "spark.cores.max": "4"}
    return SparkSession.builder.master(master).config(map=SETTINGS | settings).getOrCreate()


def start_standalone(daemons):
    launcher, deploy = HOME / "bin" / "spark-class", "org.apache.spark.deploy"
    master = (f"{deploy}.master.Master", "--host", "127.0.0.1", "--port", PORT)
    daemons.start("spark-master", launcher, *master, **ENVIRONMENT)
    wait_until(lambda: is_listening(PORT), 120)
    sizes = ("--cores", 4, "--memory", "2g", "--work-dir", daemons.folder / "work")
    daemons.start(
        "spark-worker", launcher, f"{deploy}.worker.Worker", *sizes, MASTER, **ENVIRONMENT
    )
