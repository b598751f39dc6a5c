# Table 3: other architectures and observation models. The paper's D_stsp / D_H:
#   RNN: 0.57 / 0.199, and per subject 1.72 / 0.296. LSTM: 2.3 / 0.37, and per subject 2.7 / 0.76.
#   shPLRNN with a shared observation model 0.55 / 0.087, and with a hierarchical one 0.54 / 0.087.
data: {simulate: lorenz63-grid}
matrix:
  - {model: [shplrnn], obs: [identity, linear, hier-linear]}
  - {model: [rnn, lstm], hier: [linear, independent]}
seeds: 3
