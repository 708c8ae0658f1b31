# The same defaults on data that neither was tuned on. docs/results.md shows how to build these data sets.
datasets: [food_kitchen_shuffled, movie_book_logs]
modes: [uni999, full]
variants:
  ABXI: {model: ABXI}
  ABXIPlus: {model: ABXIPlus}
