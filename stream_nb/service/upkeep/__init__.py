"""Work that one worker does for all. Start at `housekeeping`."""
