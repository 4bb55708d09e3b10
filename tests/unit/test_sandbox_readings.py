"""The sandbox's own measurements: pod sizes and metrics."""

from reserver.sandbox.controller import Metrics
from reserver.sandbox.sizing import effective_requests


def asking(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


def test_a_pod_that_requests_nothing_takes_a_slot():
    assert effective_requests({"containers": [{}]}) == {"pods": 1}


def test_an_init_container_runs_beside_the_sidecars_before_it():
    inits = [asking("100m", restartPolicy="Always"), asking("2"), asking("300m", restartPolicy="Always")]
    assert effective_requests({"initContainers": inits, "containers": [asking("1")]})["cpu"] == 2100
    assert effective_requests({"initContainers": inits, "containers": [asking("1"), asking("1")]})["cpu"] == 2400


def test_pod_level_requests_replace_the_containers_and_overhead_adds():
    spec = asking("3", containers=[asking("1")], overhead={"cpu": "250m", "memory": "1Ki"})
    assert effective_requests(spec) == {"cpu": 3250, "memory": 1024, "pods": 1}


def test_metrics_are_summed_over_the_labels_left_open():
    metrics = Metrics(
        'reserver_reservations{name="a",state="Held"} 2\n'
        'reserver_reservations{name="a",state="Short"} 0\n'
        'reserver_reservations{name="b",state="Held"} 1\n'
    )
    assert metrics.value("reserver_reservations", state="Held") == 3
    assert metrics.states(name="a") == {"Held": 2}
