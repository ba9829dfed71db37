"""`codance check`: proving a machine and a model's weights before a long job."""
