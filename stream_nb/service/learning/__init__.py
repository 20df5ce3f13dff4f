"""From labeled records to commits in Redis. Start at `learner`."""
