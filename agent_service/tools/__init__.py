"""The tools that an agent offers the model, and running them."""

from agent_service.tools.toolbox import Toolbox
from agent_service.tools.toolboxes import Toolboxes

__all__ = ["Toolbox", "Toolboxes"]
