# The search over CoDA's and LEADS' settings: the learning rates, the penalties that the paper scans, and CoDA's context.
# Each varies around one base configuration. The fits are short, and no table uses their seed.
data: [{simulate: lorenz63-grid}, {simulate: lorenz96}]
matrix:
  - model: [coda]
    trainer.rate: [0.005, 0.02, 0.05, 0.12]
    hier: [{name: coda, context_penalty: 1e-4, l1: 1e-7, l2: 1e-7}]
    features: [10]
  - model: [coda]
    trainer.rate: [0.02]
    hier: [{name: coda, context_penalty: 1e-2, l1: 1e-5, l2: 1e-5}]
    features: [3, 10]
  - model: [leads]
    trainer.rate: [0.02, 0.06]
    trainer.code_rate: [0.05, 0.2]
    model.norm_penalty: [0.01]
    model.lipschitz_penalty: [1e-4]
  - model: [leads]
    trainer.rate: [0.02]
    model.norm_penalty: [0.01, 1]
    model.lipschitz_penalty: [1e-2]
fixed:
  trainer: {dynamics: deterministic, updates: 400}
  data: {test_steps: 10000}
seeds: [1000]
