"""What a team would write without stream-nb. Each module is a program that takes the path of a `Job`."""
