from lsplm_spark.engines import memory


def test_a_containers_limit_counts_and_not_the_hosts_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_GROUP_LIMITS", [tmp_path / "memory.max"])
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.machine_memory() > 2**30
    (tmp_path / "memory.max").write_text(f"{2**29}\n")
    assert memory.machine_memory() == 2**29
