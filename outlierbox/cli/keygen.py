"""`outlierbox keygen`: generate a CURVE key pair."""

import click

from ..stream.protocol.keys import generate_key_files


@click.command()
@click.argument("name", default="outlierbox")
def keygen(name: str) -> None:
    """Generate a CURVE key pair: the public NAME.key and the secret NAME.key_secret.

    The box and each client need a pair of their own.
    """
    public_path, secret_path = generate_key_files(name)
    click.echo(f"public key: {public_path}\nsecret key: {secret_path}")
