# Table 4: hierarchizers. The paper's D_stsp / D_H: linear 0.394 / 0.097, outer 0.36 / 0.099, MLP 0.85 / 0.111.
data: {simulate: lorenz63-grid}
fixed: {model: shplrnn}
matrix:
  hier: [linear, outer, mlp]
seeds: 3
