"""Models written for RecBole, its own and its users', run on our targets and candidates."""
