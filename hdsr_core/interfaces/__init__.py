"""The four component interfaces that plugins implement, and the arguments that they receive.

In shapes, a row is one set of weights, and a lane is one trajectory under those weights. `latent` counts the state
coordinates that can be forced and observed, `state size` all of them, and `forced` the leading ones that have targets.
"""
