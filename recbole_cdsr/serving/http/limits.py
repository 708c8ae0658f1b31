"""What one request, and all of them together, may ask of a server."""

MAX_BODY_BYTES = 4 * 2**20
MAX_ROWS = 1000
"""Of posted events or items, or of a history."""
MAX_COLUMNS = 100
MAX_TOP_K = 1000
MAX_USERS = 100
MAX_ITEMS_ASKED_ABOUT = 100

MAX_OPEN_REQUESTS = 512
SECONDS_FOR_A_BODY = 10
SECONDS_IN_A_QUEUE = 2
"""A queue whose first request has waited so long takes no more."""
SECONDS_FOR_AN_ANSWER = 10
