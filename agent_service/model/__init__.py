"""Speaking to the Messages API: requests out, replies and faults back."""
