k: 500
shrink: 50
