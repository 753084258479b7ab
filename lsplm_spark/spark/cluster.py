"""How large the cluster is, or is going to be."""

from pyspark import SparkConf

_ROWS_A_TASK = 250_000  # under dynamic allocation, an executor for fewer costs more to start than it saves
_MOST_TASKS = 2000


def planned_tasks(conf: SparkConf, cores: int, rows: int) -> int:
    """For a pass. `cores` are those of the executors that have registered so far, which may be one of many."""

    def setting(key: str, default: int) -> int:
        return int(conf.get(f"spark.{key}", str(default)))

    cpus = setting("task.cpus", 1)
    if conf.get("spark.master", "").startswith("local") or conf.contains("spark.default.parallelism"):
        return max(cores // cpus, 1)
    each = max(setting("executor.cores", 1) // cpus, 1)
    if conf.get("spark.dynamicAllocation.enabled", "false").lower() == "true":
        most = min(setting("dynamicAllocation.maxExecutors", _MOST_TASKS) * each, setting("cores.max", _MOST_TASKS))
        return max(min(rows // _ROWS_A_TASK, most), cores // cpus, 1)
    return max(setting("executor.instances", 1) * each, cores // cpus)
