# Synthetic data.
MAX_ITEM_LIST_LENGTH: 30
