"""A botocore session for the local stack, over which the caller's AWS set-up has no say."""

from typing import Any

from botocore.config import Config
from botocore.session import Session

from nestling.local.environment import LocalConnection


def isolated_session(connection: LocalConnection) -> Session:
    """It reads no AWS_ variable and no file, and uses no proxy. Give each client the stack's endpoint URL."""
    defaults = {name: default for name, (_, _, default, _) in Session.SESSION_VARIABLES.items()}
    defaults |= {"config_file": "", "credentials_file": "", "region": connection.region, "s3": None}
    # Each entry is a config file's key, a variable's name, a default and a conversion.
    variables: dict[str, Any] = {name: (None, None, default, None) for name, default in defaults.items()}
    session = Session(variables)
    session.set_credentials(connection.access_key, connection.secret_key)
    session.set_default_client_config(Config(proxies={}))
    return session
