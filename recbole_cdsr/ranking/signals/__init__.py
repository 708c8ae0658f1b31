"""The named features of items that the blend weighs: trends, repeats, neighbours, text and a model's score."""
