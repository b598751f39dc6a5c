# Fig. 12: series length. In the paper the hierarchical model is better at every length, most clearly up to 500 steps.
data: {simulate: lorenz63-grid}
fixed: {model: shplrnn}
matrix:
  data.steps: [250, 500, 1000, 2000]
  hier: [linear, independent]
baseline: {hier: linear}
seeds: 3
