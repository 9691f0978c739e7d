"""What TensorRT's knobs have done to other models. scripts/make_prior.py writes findings.csv from their studies."""
