"""`fleetfit status`."""

import click

from fleetfit.cli.connection_options import operator_options
from fleetfit.cli.outputs import echo_json, json_option
from fleetfit.client import Client
from fleetfit.common.connection import Connection
from fleetfit.views.picture import Picture


@click.command()
@json_option
@operator_options
def status(connection: Connection, as_json: bool) -> None:
    """Show the devices, and what the round is waiting for."""
    picture = Picture(connection.topics)
    with Client(connection) as client:
        for message in client.watch(*picture.patterns, pause=0.3):
            if message is None or not message.retained:
                break
            picture.take(message)
    now = picture.status({})
    if as_json:
        echo_json(now)
        return
    for device in now.devices:
        click.echo(f"{device.name} {device.state} {device.version}")
