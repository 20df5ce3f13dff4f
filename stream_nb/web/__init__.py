"""The HTTP API and the console. Start at `app.create_app`."""
