"""The ServerApp and the ClientApp for Flower's deployment runtime."""

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from .shared import NODES, PARAMETERS, Recorder, local_round

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid, _context):
    recorder = Recorder()
    FedAvg(fraction_evaluate=0, min_train_nodes=NODES, min_available_nodes=NODES).start(
        grid,
        ArrayRecord([np.zeros(PARAMETERS, np.float32)]),
        num_rounds=10**6,
        train_config=ConfigRecord(recorder.settings),
        evaluate_fn=lambda _, arrays: recorder.record(arrays.to_numpy_ndarrays()[0]),
    )


@client.train()
def train(message, context):
    settings, (weights,) = dict(message.content["config"]), message.content["arrays"].to_numpy_ndarrays()
    weights = local_round(context.node_config["name"], weights, settings.pop("server-round"), settings)
    content = RecordDict({"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=message)
