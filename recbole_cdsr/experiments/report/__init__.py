"""What finished runs show: statistics, tables and a page."""
