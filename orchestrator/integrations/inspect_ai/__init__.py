"""The sandbox provider `orchestrator` for Inspect AI, which imports this by its entry point."""

from orchestrator.integrations.inspect_ai.config import OrchestratorConfig
from orchestrator.integrations.inspect_ai.provider import OrchestratorSandbox

__all__ = ["OrchestratorConfig", "OrchestratorSandbox"]
