"""The Messages API's rules, signatures and token counts, as functions without I/O."""
