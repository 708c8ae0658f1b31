# Chosen on this data set's validation targets, at d = 64.
loss_average: target
