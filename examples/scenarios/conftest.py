pytest_plugins = ["agent_runtime.evals.pytest_plugin"]
