"""The built-in components of the core. They register through the same hook as any plugin."""

from hdsr_core.registry import hookimpl


@hookimpl
def hdsr_parts() -> dict[str, dict[str, str]]:
    """Return the import path, "module:Class", of each component by kind and name."""
    return {
        "model": {"var": "hdsr_core.components.models.var:VAR"},
        "hier": {
            "linear": "hdsr_core.components.hierarchizers.linear:Linear",
            "outer": "hdsr_core.components.hierarchizers.outer:Outer",
            "mlp": "hdsr_core.components.hierarchizers.mlp:MLP",
            "random-effects": "hdsr_core.components.hierarchizers.random_effects:RandomEffects",
            "independent": "hdsr_core.components.hierarchizers.independent:Independent",
        },
        "reader": {
            "csv": "hdsr_core.ingestion.readers.delimited:TextReader",
            "excel": "hdsr_core.ingestion.readers.excel:ExcelReader",
            "parquet": "hdsr_core.ingestion.readers.parquet:ParquetReader",
            "npy": "hdsr_core.ingestion.readers.numpy_files:NpyReader",
            "npz": "hdsr_core.ingestion.readers.numpy_files:NpzReader",
            "torch": "hdsr_core.ingestion.readers.torch_files:TorchReader",
            "matlab": "hdsr_core.ingestion.readers.matlab:MatlabReader",
            "hdf5": "hdsr_core.ingestion.readers.hdf5:Hdf5Reader",
            "edf": "hdsr_core.ingestion.readers.edf:EdfReader",
            "brainvision": "hdsr_core.ingestion.readers.mne_files:BrainVisionReader",
            "eeglab": "hdsr_core.ingestion.readers.mne_files:EeglabReader",
            "fif": "hdsr_core.ingestion.readers.mne_files:FifReader",
            "nwb": "hdsr_core.ingestion.readers.nwb:NwbReader",
            "wfdb": "hdsr_core.ingestion.readers.wfdb_records:WfdbReader",
            "spss": "hdsr_core.ingestion.readers.spss_stata:SpssReader",
            "stata": "hdsr_core.ingestion.readers.spss_stata:StataReader",
            "r": "hdsr_core.ingestion.readers.r_data:RDataReader",
            "uea": "hdsr_core.ingestion.readers.uea:UeaReader",
        },
        "likelihood": {
            "gaussian": "hdsr_core.components.likelihoods.continuous:Gaussian",
            "student-t": "hdsr_core.components.likelihoods.continuous:StudentT",
            "lognormal": "hdsr_core.components.likelihoods.continuous:LogNormal",
            "poisson": "hdsr_core.components.likelihoods.counts:Poisson",
            "negative-binomial": "hdsr_core.components.likelihoods.counts:NegativeBinomial",
            "bernoulli": "hdsr_core.components.likelihoods.categories:Bernoulli",
            "ordinal": "hdsr_core.components.likelihoods.categories:Ordinal",
        },
        "obs": {
            "identity": "hdsr_core.components.observations.identity:Identity",
            "linear": "hdsr_core.components.observations.linear:SharedLinear",
            "latent-readout": "hdsr_core.components.observations.latent_readout:LatentReadout",
            "hier-linear": "hdsr_core.components.observations.linear:HierLinear",
        },
    }
