"""What the model is shown. Everything here is a pure function of the log."""
