"""The entry point of the screen. Textual is imported only after its environment variables are set."""

import gc
import os
from contextlib import ExitStack, closing

from ..core.paths import HomePaths
from .client import connectors
from .state.launch_options import LaunchOptions
from .state.settings import read_settings
lazy from .textual_app import MuntinApp


def run_screen(
    home: HomePaths,
    *,
    agent_id: str | None = None,
    project: str | None = None,
    host: str | None = None,
    directory: str | None = None,
) -> list[str] | None:
    """Run the screen until the user exits, and return the `muntin` arguments to run next, if any.

    Raise `MuntinError` if the screen cannot attach to the gateway, or closes after an internal error.
    """
    gc.disable()  # until the first frame, as start-up allocates almost no garbage
    settings = read_settings(home)
    # Textual would prefer these to the terminal's size, even after a resize.
    for variable_name in ("COLUMNS", "LINES"):
        os.environ.pop(variable_name, None)
    if settings.ascii:
        os.environ["MUNTIN_ASCII"] = "1"
    if not settings.keyboard_protocol:
        os.environ["TEXTUAL_DISABLE_KITTY_KEY"] = "1"
    with ExitStack() as stack:
        connector = (
            stack.enter_context(closing(connectors.SshConnector(host)))
            if host
            else connectors.make_local_connector(home)
        )
        app = MuntinApp(
            LaunchOptions(home, settings, agent_id, project, host, directory=directory), connector
        )
        app.run(mouse=settings.mouse)
    app.composer.print_unsaved_drafts()
    if app.exit_error:
        raise app.exit_error
    return app.return_value
