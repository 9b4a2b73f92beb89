"""The coordinator's own Mosquitto: its certificates, accounts, configuration and supervision."""
