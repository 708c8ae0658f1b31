# The same defaults on data that neither was tuned on. Name yours with --dataset.
datasets: [food_kitchen_shuffled, movie_book_logs]
modes: [uni999, full]
variants:
  ABXI: {model: ABXI}
  ABXIPlus: {model: ABXIPlus}
