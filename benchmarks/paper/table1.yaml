# Table 1: the hierarchical model, a model per subject, and CoDA and LEADS at the best settings of `search.yaml`.
# `paper.competitors` repeats that search, and adds the preset "paper".
data: [{simulate: lorenz63-grid}, {simulate: lorenz96}]
matrix:
  model: [shplrnn]
  hier: [linear, independent]
include:
  - data: {simulate: lorenz63-grid}
    model: coda
    hier: &contexts {name: coda, context_penalty: 1e-4, l1: 1e-7, l2: 1e-7}
    features: 10
    trainer: {dynamics: deterministic, rate: 0.02}
  - data: {simulate: lorenz96}
    model: coda
    hier: *contexts
    features: 10
    trainer: {dynamics: deterministic, rate: 0.05}
  - data: {simulate: lorenz63-grid}
    model: &leads {name: leads, norm_penalty: 0.01, lipschitz_penalty: 1e-4}
    trainer: {dynamics: deterministic, rate: 0.06, code_rate: 0.05}
  - data: {simulate: lorenz96}
    model: *leads
    trainer: {dynamics: deterministic, rate: 0.06, code_rate: 0.2}
seeds: 3
