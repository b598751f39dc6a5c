# Fig. 13: the number of subjects, at two lengths. In the paper the gains are large up to 16.
data: {simulate: lorenz63-grid}
fixed: {model: shplrnn}
matrix:
  data.subjects: [2, 4, 16, 64]
  data.steps: [250, 1000]
baseline: {data.subjects: 64, data.steps: 1000}
seeds: 3
