"""Two hosts of the test's own, as network namespaces with a cable between them."""

import os
import shutil
import subprocess
import sys
import uuid

import pytest
from support.launching import REAL_RANKS

pytestmark = REAL_RANKS

RANK = """
import os
from codance.distributed.ranks import join_ranks
with join_ranks() as ranks:
    print(ranks.gather([os.environ["GLOO_SOCKET_IFNAME"]]))
"""


def ip(command):
    return subprocess.run(["ip", *command.split()], capture_output=True).returncode


@pytest.fixture
def hosts():
    names = [f"codance-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    if not shutil.which("ip") or any(ip(f"netns add {name}") for name in names):
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        assert not ip(f"link add cable0 netns {names[0]} type veth peer name cable1 netns {names[1]}")
        for number, name in enumerate(names):
            for command in (f"addr add 10.7.0.{number + 1}/24 dev cable{number}", f"link set cable{number} up"):
                assert not ip(f"-n {name} {command}")
            assert not ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            ip(f"netns delete {name}")


def test_nodes_find_each_other_though_the_first_knows_itself_by_a_loopback_address(hosts):
    place = os.environ | {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_PORT": "29500"}
    ranks = [
        subprocess.Popen(
            ["ip", "netns", "exec", host, "timeout", "120", sys.executable, "-c", RANK],
            env=place | {"RANK": str(rank), "MASTER_ADDR": address}, stdout=subprocess.PIPE, text=True,
        )
        for rank, (host, address) in enumerate(zip(hosts, ["127.0.1.1", "10.7.0.1"], strict=True))
    ]  # fmt: skip
    assert [rank.communicate()[0].splitlines()[-1:] for rank in ranks] == [["['cable0', 'cable1']"]] * 2
