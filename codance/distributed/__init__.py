"""Ranks and their collectives, devices, and the watchdog that ends a job whose peers have gone."""
