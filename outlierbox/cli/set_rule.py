"""`outlierbox set-rule`: change how a running box prunes."""

from typing import Any

import click

from ..stream.clients.connection import request_set_rule
from .box_options import client_options, rule_change_options


@click.command("set-rule")
@click.argument("rule", required=False)
@rule_change_options
@client_options
def set_rule(rule: str | None, **options: Any) -> None:
    """Prune the open batch and later ones with RULE. Omitted settings stay as they are."""
    click.echo(request_set_rule(rule, **options))
