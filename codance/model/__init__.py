"""The CoDance paper: its network, encoders, unbinding, flow matching, sampler and adapter. Start at `network.py`."""
