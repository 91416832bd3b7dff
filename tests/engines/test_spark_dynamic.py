"""Spark under dynamic allocation, with executors of one slot."""

import time

import pytest

import aangel
from aangel import InputError
from tests.engines import spark_cluster
from tests.engines.daemons import our_processes, require
from tests.engines.workloads import assert_as_local, table_for, trained
from tests.support import wait_until

IDLE_S = 2


def test_hosts_outlast_the_idle_timeout_and_a_lack_of_room_is_refused(daemons):
    require("java")
    spark_cluster.start_standalone(daemons)
    allocation = {
        "enabled": "true",
        "maxExecutors": "2",
        "executorIdleTimeout": f"{IDLE_S}s",
        "shuffleTracking.enabled": "true",
    }
    settings = {f"spark.dynamicAllocation.{name}": value for name, value in allocation.items()}
    with spark_cluster.session(
        spark_cluster.MASTER, **settings, **{"spark.executor.cores": "1"}
    ) as spark:
        frame = spark.createDataFrame(table_for("logistic"))
        with pytest.raises(InputError, match=r"raise spark\.dynamicAllocation\.maxExecutors"):
            trained("logistic", frame, aangel.SparkCluster(spark, workers=2))
        with aangel.SparkCluster(spark, threads=2) as cluster:
            before = our_processes()
            time.sleep(2 * IDLE_S)
            assert_as_local(trained("logistic", frame, cluster), "logistic")
            assert our_processes() == before
        wait_until(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds())
