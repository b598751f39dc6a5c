# Fig. 20: the number of features, where three parameters vary. In the paper 3 are good, and 6 are best.
data: {simulate: lorenz63-grid}
fixed: {model: shplrnn}
matrix:
  features: [1, 2, 3, 6, 12]
baseline: {features: 6}
seeds: 3
