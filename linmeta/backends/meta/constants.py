"""The numbers that the compiled engine and the array engine share."""

SQUARED, LOGISTIC, SOFTMAX, COSINE = range(4)  # the heads that compiled models know

# With this Armijo constant and halving, an accepted step is 2/3 to 4/3 of the exact one on a quadratic.
SUFFICIENT = 1 / 3
ROUNDING = 1 + 1e-13  # a loss that has risen by less than this factor has not risen
TRIALS = 12  # step lengths tried before an inner step is given up
FLAT = 1e-290  # dividing by a smaller squared gradient would overflow, so no step is taken
NEGLIGIBLE = 1e-30  # a component with a smaller softmax weight is left out of the meta-gradient
TINY_NORM = 1e-24  # keeps the cosine of a zero vector defined
ADAM_DECAY, ADAM_SQUARE_DECAY, ADAM_EPSILON = 0.9, 0.999, 1e-8  # Kingma and Ba's

# The L-BFGS refinement of a new task
MEMORY = 6  # pairs of a move and a change of gradient
EVALUATIONS = 40  # of the loss, at most
ARMIJO = 1e-4  # the share of the predicted fall that a step must achieve
SETTLED = 1e-11  # it ends when the predicted fall is this share of the loss
