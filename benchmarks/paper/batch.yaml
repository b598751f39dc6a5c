# Figs. 9 and 10: batch size. A row is 16 windows, so these are 16 to 1,024 windows an update.
# In the paper 16 windows fail, and the best batch has 4 to 16 for each subject.
data: {simulate: lorenz63-grid}
fixed: {model: shplrnn}
matrix:
  trainer.batch: [1, 4, 16, 64]
  data.subjects: [16, 64]
baseline: {trainer.batch: 64}
seeds: 3
