"""A real Ray cluster on loopback, with usage statistics and the dashboard off."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from unittest import mock

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, it keeps every address on loopback on Linux too.
}


@contextmanager
def two_nodes():
    """Each node claims one GPU, which to Ray is only a number."""
    with (
        tempfile.TemporaryDirectory(prefix="ray") as folder,
        mock.patch.dict(os.environ, {**ENVIRONMENT, "RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex()}),
    ):
        from ray._private import node, ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was told to stay on loopback"
        # Even with both turned off, the dashboard's process asks cloud metadata services where it runs.
        with mock.patch.object(node.Node, "start_api_server"):
            cluster = Cluster()
            options = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
            try:
                cluster.add_node(**options, include_dashboard=False, include_log_monitor=False, no_monitor=True)
                cluster.add_node(**options)
                yield cluster
            finally:
                cluster.shutdown()
