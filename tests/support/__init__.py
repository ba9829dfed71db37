"""What the tests share: toy models, launchers, and scripts for real ranks to run."""
