"""`python -m tests.benchmarks.race.submit URL OPTIONS`: runs a job, and prints a mark for each round."""

import json
import secrets
import sys

from fleetfit.client import connect
from fleetfit.common.public import Round
from fleetfit.common.topics import ANY
from tests.benchmarks.race.flower_app.marks import mark


def main(url, options):
    def on_update(update):
        if isinstance(update, Round):
            marks.append(mark())
            objectives.append(update.objective)

    with connect(url) as client:
        # Listening first, so that not even the first round is missed.
        job = secrets.token_hex(4)
        client.watch(client.topics.job(job, ANY))
        marks, objectives = [mark()], [None]
        trained = client.follow(client.submit(job=job, **json.loads(options)), on_update)
    gathers = [max(d.computing + d.transfer for d in each.devices.values()) for each in trained.rounds]
    print(json.dumps({"marks": marks, "objectives": objectives, "gathers": gathers}))


if __name__ == "__main__":
    main(*sys.argv[1:])
