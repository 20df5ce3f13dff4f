"""The worker: Faust apps, their batch transport, and the agents."""
