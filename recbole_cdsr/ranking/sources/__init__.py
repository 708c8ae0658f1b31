"""What scores items by itself: a network, or a list such as Trending."""
