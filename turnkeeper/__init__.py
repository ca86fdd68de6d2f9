"""Talk to an agent while it works, without breaking the conversation."""

import os

# Read by grpc at import. Its fork handlers can hang a tool that starts a subprocess.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
