"""The built-in toolkits. They use only the public API of agent_runtime."""
