"""What servers were told, in a SQL database: events, items, people to forget, and the run to serve."""
