# Users who have a history in the other domain alone. Pop is what a model of one domain is left with. First run:
#   recbole-cdsr build food_kitchen_cold --dataset food_kitchen --cold_start food,kitchen
datasets: [food_kitchen_cold]
seeds: [0, 1, 2]
variants:
  Pop: {model: Pop}
  SASRec: {model: SASRec}
  CA-CDSR: {model: CA-CDSR}
  ABXI: {model: ABXI}
