"""`python -m flower_app.legacy ADDRESS [NODE]`: Flower's start_server, or a client of it."""

import sys
import time

import numpy as np
from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg

from .shared import FOLDER, NODES, PARAMETERS, Recorder, local_round, shard


class Node(NumPyClient):
    def __init__(self, name):
        self._name = name

    def fit(self, parameters, config):
        if config.pop("load", False):
            shard(self._name)
            return parameters, 1, {}
        return [local_round(self._name, parameters[0], config.pop("round"), config)], 1, {}


class AwaitingFedAvg(FedAvg):
    """Idles, with the clients connected, until there is an order. Round 1 only loads the rows, untimed."""

    def initialize_parameters(self, client_manager):
        client_manager.wait_for(NODES)
        (FOLDER / "connected").touch()
        while not (FOLDER / "order.json").exists():
            time.sleep(0.2)
        recorder = Recorder()
        self.on_fit_config_fn = lambda n: {"round": n - 1, **recorder.settings} if n > 1 else {"load": True}
        self.evaluate_fn = lambda n, weights, _: recorder.record(weights[0]) if n else None
        return ndarrays_to_parameters([np.zeros(PARAMETERS, np.float32)])


if __name__ == "__main__":
    if sys.argv[2:]:
        start_client(server_address=sys.argv[1], client=Node(sys.argv[2]).to_client(), insecure=True)
    else:
        strategy = AwaitingFedAvg(fraction_evaluate=0, min_fit_clients=NODES, min_available_clients=NODES)
        start_server(server_address=sys.argv[1], config=ServerConfig(num_rounds=10**6), strategy=strategy)
