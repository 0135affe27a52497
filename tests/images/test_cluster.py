import json

import numpy as np
import psutil

from outlierbox.cli.images import images
from outlierbox.images import image_stats
from tests.support.commands import invoke_command
from tests.support.images import make_defect_dataset, make_images, write_images


def count_tasks(dask_client):
    return dask_client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def test_cluster_output_equals_local_output(dask_client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers have another working directory
    write_images(tmp_path / "set", make_defect_dataset()[0])[3].write_bytes(b"")
    initial_task_count = count_tasks(dask_client)
    local_output, cluster_output = (
        json.loads(invoke_command(images, "set", "--json", *options).stdout)
        for options in ([], ["--scheduler", dask_client.scheduler.address])
    )
    assert cluster_output == local_output
    assert len(cluster_output["issues"]) == 7
    assert len(cluster_output["unreadable"]) == 1
    assert count_tasks(dask_client) > initial_task_count


def test_results_survive_killed_worker(dask_client):
    arrays = make_images(50) * 60
    worker_process = psutil.Process(next(iter(dask_client.cluster.workers.values())).pid)

    def iterate_and_kill_worker():
        for index, pixels in enumerate(arrays):
            if index == len(arrays) // 2:
                worker_process.kill()
            yield pixels

    np.testing.assert_array_equal(
        image_stats(iterate_and_kill_worker(), client=dask_client).values,
        image_stats(arrays).values,
    )
    assert not worker_process.is_running()
