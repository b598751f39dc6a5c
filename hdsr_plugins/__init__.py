"""The built-in models and trainers. They use only the public interfaces, like any other plugin."""

from hdsr_core.registry import hookimpl


@hookimpl
def hdsr_parts() -> dict[str, dict[str, str]]:
    """Return the import path, as "module:Class", of each component by kind and name."""
    return {
        "model": {
            "shplrnn": "hdsr_plugins.models.shplrnn.model:ShallowPLRNN",
            "rnn": "hdsr_plugins.models.rnn:RNN",
            "lstm": "hdsr_plugins.models.lstm:LSTM",
            "mno": "hdsr_plugins.models.mno:MNO",
            "vector-field": "hdsr_plugins.models.vector_field.model:VectorField",
            "latent-field": "hdsr_plugins.models.latent_field:LatentField",
        },
        "trainer": {
            "variational": "hdsr_plugins.trainers.variational:Variational",
            "kalman": "hdsr_plugins.trainers.kalman.trainer:Kalman",
            "linear-kalman": "hdsr_plugins.trainers.linear_kalman.trainer:LinearKalman",
            "gtf": "hdsr_plugins.trainers.gtf:GTF",
            "dissipative": "hdsr_plugins.trainers.dissipative:Dissipative",
        },
    }
