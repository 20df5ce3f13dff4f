"""What the commands and the HTTP API ask of a deployment. Start at `status`."""
